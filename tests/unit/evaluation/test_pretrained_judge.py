"""A Hugging Face classifier as the judge."""

from dataclasses import replace

import pytest
import torch

from tst_search import UserError, plan
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.detokenization import detokenize
from tst_search.evaluation.evaluator import Evaluator
from tst_search.modeling import pretrained

SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture(scope="module")
def classifier_directory(small_corpus, tmp_path_factory):
    """A classifier with three labels: 2 is the first style, 0 the second, and 1 is unused."""
    torch.manual_seed(0)
    tokenizer = pretrained.load("AutoTokenizer", SMALL_BERT)
    model = pretrained.load("AutoModelForSequenceClassification", SMALL_BERT, num_labels=3)
    model.base_model.embeddings.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for start in range(0, 960, 16):
        texts = [detokenize(s) for lines in small_corpus.train for s in lines[start : start + 16]]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        optimizer.zero_grad()
        model(**batch, labels=torch.tensor([2] * 16 + [0] * 16)).loss.backward()
        optimizer.step()
    directory = tmp_path_factory.mktemp("classifier")
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("order", [1, -1], ids=["same styles", "swapped styles"])
def test_labels_are_matched_to_the_styles(classifier_directory, small_corpus, context, order):
    corpus = replace(small_corpus, train=small_corpus.train[::order])
    config = EvaluatorConfig("ngram", classifier_directory)
    evaluator = Evaluator(corpus, config, context.device_config)
    evaluator.check_judge()
    for style, lines in enumerate(small_corpus.test[::order]):
        assert evaluator.judge.predict_styles(lines).count(style) > 0.7 * len(lines)
    assert evaluator.judge.predict_styles(["", "a " * 600])[0] is None
    assert evaluator.judge.digest != context.evaluator.judge.digest


def test_plan_names_the_judge(classifier_directory):
    assert classifier_directory in plan({"judge": classifier_directory}).models


def test_a_model_without_a_classification_head_is_refused(small_corpus, context):
    evaluator = Evaluator(small_corpus, EvaluatorConfig("ngram", SMALL_BERT), context.device_config)
    with pytest.raises(UserError, match="is not a sequence classifier"):
        evaluator.check_judge()
