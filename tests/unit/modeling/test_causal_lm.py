import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tst_search.device import DeviceConfig
from tst_search.modeling import causal_lm, pretrained

SENTENCES = st.lists(st.sampled_from(["the", "soup", "n't"]), min_size=1, max_size=4).map(" ".join)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_gpt2_prefix_tree_matches_the_transformers_loss(name, monkeypatch):
    monkeypatch.setattr(causal_lm, "_MAX_TREE_NODES", 12)  # a few words fill several trees
    monkeypatch.delattr(causal_lm, "group_by_length")  # only the batched path calls it
    model = causal_lm.LanguageModel(name, DeviceConfig.detect(gpu=False, precision="fp32"))
    tokenizer = pretrained.load("AutoTokenizer", name)
    reference = pretrained.load("AutoModelForCausalLM", name)

    @settings(max_examples=3)
    @given(st.lists(SENTENCES, min_size=2, max_size=4))
    @example(["the soup", "the soup was", "the tea was", "so <|endoftext|> \u597d \U0001f600 ..."])
    def check(sentences):
        results = model.compute_sentence_nll(sentences)
        for sentence, (nll, token_count) in zip(sentences, results, strict=True):
            ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(sentence)]])
            with torch.inference_mode():
                mean_nll = reference(ids, labels=ids).loss.item()
            assert token_count == ids.shape[1] - 1
            assert nll == pytest.approx(mean_nll * token_count, rel=1e-4)

    check()
