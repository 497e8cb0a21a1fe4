"""Encoders other than BERT as `bert_model`."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tst_search import UserError
from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.modeling import pretrained
from tst_search.training.critics.bert import ADDITIVE_MASK_TYPES, BertClassifier

CPU = torch.device("cpu")
ROWS = [[5, 6], [7, 8, 9, 10, 11, 12]]


class ForbidHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not any(name in str(function) for name in ("_local_scalar", "nonzero", "aten.equal"))
        return function(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def build_classifier(small_corpus, tmp_path_factory):
    from transformers import AutoConfig, AutoModel

    dataset = TokenizedDataset(small_corpus, Vocabulary.from_corpus(small_corpus, min_count=2))
    directory = tmp_path_factory.mktemp("encoder")
    tokenizer = pretrained.load("AutoTokenizer", "google/bert_uncased_L-2_H-128_A-2")
    tokenizer.save_pretrained(directory)

    def build(model_type):
        sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": len(tokenizer)}
        layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
        config = AutoConfig.for_model(model_type, **sizes, **layers, pad_token_id=0)
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(directory)
        return BertClassifier(dataset, str(directory)).eval()

    return build


@pytest.mark.parametrize("model_type", [*ADDITIVE_MASK_TYPES, "deberta", "deberta-v2", "mpnet"])
def test_an_encoder_ignores_padding_and_has_finite_gradients(model_type, build_classifier):
    classifier = build_classifier(model_type)
    logits = classifier(Sentences.of(ROWS, CPU))
    torch.testing.assert_close(logits[:1], classifier(Sentences.of(ROWS[:1], CPU)))
    logits.sum().backward()
    assert classifier.words.grad.isfinite().all() and classifier.words.grad[5].any()


@pytest.mark.parametrize(
    ("model_type", "cause"), [("fnet", "bert_model: .* cannot be used"), ("gpt2", "not attend")]
)
def test_a_model_that_cannot_classify_is_refused_at_load(model_type, cause, build_classifier):
    with pytest.raises(UserError, match=cause):
        build_classifier(model_type)


def test_bert_reads_no_tensor_on_the_host(build_classifier):
    classifier, sentences = build_classifier("bert"), Sentences.of(ROWS, CPU)
    with ForbidHostReads():
        logits = classifier(sentences)
    assert logits.shape == (2, 2)
