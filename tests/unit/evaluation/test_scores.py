import math
from dataclasses import replace

import pytest
import torch

from tst_search import Scores, UserError, score
from tst_search.corpus.readers.lines import write_lines
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.perplexity.causal_lm import CachedPerplexityScorer
from tst_search.modeling import pretrained
from tst_search.modeling.causal_lm import TREE_TYPES, LanguageModel


def test_geometric_means_match_the_paper():
    row = Scores(
        sta=96.3,
        self_bleu=78.56,
        bleu_h=None,
        bleu_h4=49.34,
        ppl=333,
        length_ratio=1,
        copy_rate=0,
        reason=None,
        signature="",
    )
    assert (round(row.g2, 2), round(row.g2_h4, 2)) == (86.98, 68.93)
    # The paper prints its perplexity rounded, so the last digit may differ.
    assert (row.gm4, row.gm4_h4) == pytest.approx((2.832, 2.426), abs=1e-3)
    assert Scores.from_json(row.to_json()) == row


def test_perplexity_pools_tokens_and_is_cached_by_sentence(tiny_language_model):
    sentences = ["the soup was cold .", "fine !", "the soup was cold ."]
    tokenizer = pretrained.load("AutoTokenizer", tiny_language_model)
    model = pretrained.load("AutoModelForCausalLM", tiny_language_model)
    rows = [torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(s)]]) for s in sentences]
    total = sum(model(row, labels=row).loss.item() * (row.shape[1] - 1) for row in rows)
    expected = math.exp(total / sum(row.shape[1] - 1 for row in rows))

    device_config = DeviceConfig.detect(precision="fp32")
    assert CachedPerplexityScorer(tiny_language_model, device_config).compute_perplexity(
        sentences
    ) == pytest.approx(expected, rel=1e-4)
    cached_scorer = CachedPerplexityScorer(tiny_language_model, device_config)
    assert cached_scorer.compute_perplexity(sentences[::-1]) == pytest.approx(expected, rel=1e-4)
    assert "_loaded" not in vars(cached_scorer)


@pytest.mark.parametrize("model_type", TREE_TYPES)
def test_prefix_tree_nll_matches_the_model_loss(model_type, tiny_language_model, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 50257}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(model_type, **sizes, **layers)
    ).eval()
    model.save_pretrained(tmp_path)
    (tokenizer := pretrained.load("AutoTokenizer", tiny_language_model)).save_pretrained(tmp_path)
    sentences = ["the soup was cold .", "the soup was hot .", "the", "the soup", "so the soup"]
    rows = [torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(s)]]) for s in sentences]
    expected = [model(row, labels=row).loss.item() * (row.shape[1] - 1) for row in rows]
    actual = LanguageModel(str(tmp_path), DeviceConfig.detect()).compute_sentence_nll(sentences)
    assert [nll for nll, _ in actual] == pytest.approx(expected, rel=1e-4)


def test_a_line_longer_than_the_context_is_scored_whole(tiny_language_model):
    [(_, token_count)] = CachedPerplexityScorer(
        tiny_language_model, DeviceConfig.detect()
    ).compute_sentence_nll(["a" + " a" * 199])
    assert token_count == 200


def test_copies_references_and_blank_outputs(context, small_corpus):
    directions, evaluator = small_corpus.get_directions(), context.evaluator
    copies = evaluator.score([[s.upper() for s in d.sentences] for d in directions], "all")
    assert (copies.self_bleu, copies.copy_rate, copies.length_ratio) == (100, 100, 1)
    assert copies.sta < 20
    references = evaluator.score([[row[0] for row in d.references] for d in directions], "all")
    assert (
        references.bleu_h == references.bleu_h4 == 100
        and references.sta > 80
        and references.eligible
    )
    blank = evaluator.score([[""] * len(d.sentences) for d in directions], "all")
    assert (blank.sta, blank.bleu_h4, blank.ppl) == (0, 0, None)


def test_the_signature_changes_with_the_corpus_and_language_model(
    context, small_corpus, tiny_language_model
):
    variants = [
        (small_corpus, tiny_language_model),
        (
            replace(small_corpus, train=[lines[1:] for lines in small_corpus.train]),
            tiny_language_model,
        ),
        (replace(small_corpus, references={}), tiny_language_model),
        (small_corpus, "distilbert/distilgpt2"),
    ]
    signatures = [
        Evaluator(c, EvaluatorConfig(lm), context.device_config).signature for c, lm in variants
    ]
    assert signatures[0] == context.evaluator.signature and len(set(signatures)) == 4


def test_outputs_that_are_missing_or_short_are_named(small_corpus, tmp_path):
    write_lines(tmp_path / "out.negative", small_corpus.test[0])
    with pytest.raises(UserError, match=r"out\.positive is missing"):
        score(tmp_path / "out", data=small_corpus)
    write_lines(tmp_path / "out.positive", small_corpus.test[1][1:])
    with pytest.raises(UserError, match=r"out\.positive has 39 lines.* has 40"):
        score(tmp_path / "out", data=small_corpus)


def test_models_whose_weights_are_links_do_not_share_a_cache(
    tiny_language_model, tiny_llama, tmp_path
):
    digests = set()
    for index, model in enumerate([tiny_language_model, tiny_llama]):
        (directory := tmp_path / str(index)).mkdir()
        for name in ("config.json", "model.safetensors"):
            (directory / name).symlink_to(f"{model}/{name}")
        digests.add(pretrained.compute_weights_digest(str(directory)))
    assert len(digests) == 2
