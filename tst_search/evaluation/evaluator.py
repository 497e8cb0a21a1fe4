"""Corpus-level evaluation of outputs on a split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, zip_longest
from statistics import fmean
from typing import Any

from sacrebleu.metrics import BLEU

from tst_search.corpus import normalizer
from tst_search.corpus.corpus import Corpus, Split, TransferDirection
from tst_search.corpus.raw_text import get_raw_text, normalize_retaining_raw
from tst_search.device import DeviceConfig
from tst_search.errors import UserError
from tst_search.evaluation import acceptability, eligibility
from tst_search.evaluation.acceptability import AcceptabilityScorer
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.custom_metrics import MetricInputs, compute_custom_metric
from tst_search.evaluation.eligibility.padding_gain import ScoringModels
from tst_search.evaluation.model_selection import get_default_models, is_auto
from tst_search.evaluation.perplexity.causal_lm import CachedPerplexityScorer
from tst_search.evaluation.perplexity.kenlm import KenLMPerplexityScorer
from tst_search.evaluation.reference_metrics import REFERENCE_METRICS
from tst_search.evaluation.scores import Scores, is_custom_metric
from tst_search.evaluation.semantic_similarity import SemanticSimilarityScorer
from tst_search.evaluation.signature import format_signature
from tst_search.hashing import compute_hash
from tst_search.modeling import pretrained
from tst_search.modeling.causal_lm import SentenceNll

Outputs = Sequence[Sequence[str]]  # for each direction, one rewrite per sentence
_MIN_JUDGE_SKILL = 0.2  # (accuracy - chance) / (100 - chance)


class Evaluator:
    """Scores outputs on `corpus`. The classifier and the language model load on first use.

    `extra_metrics` names the optional and custom metrics that `score` adds to the standard ones.
    """

    def __init__(
        self,
        corpus: Corpus,
        evaluator_config: EvaluatorConfig,
        device_config: DeviceConfig,
        extra_metrics: Sequence[str] = (),
    ) -> None:
        self.corpus, self.device_config = corpus, device_config
        self.extra_metrics, self._config = extra_metrics, evaluator_config
        self.judge = evaluator_config.make_judge(corpus, device_config)
        self.perplexity_scorer = evaluator_config.make_perplexity_scorer(corpus, device_config)
        self._splits: dict[Split, _SplitReferences] = {}
        self._rule_version = evaluator_config.rule_version
        self.signature = self._make_signature(evaluator_config)

    def _make_signature(self, evaluator_config: EvaluatorConfig) -> str:
        encoder_parts = {}
        if evaluator_config.meaning_model:  # the objective or a constraint depends on it
            encoder_parts["joint"] = compute_hash(
                acceptability.VERSION, pretrained.compute_weights_digest(self._meaning_model)
            )[:8]
        return format_signature(
            {
                "judge": self.judge.digest[:8],
                "lm": (evaluator_config.language_model_alias or self.perplexity_scorer.digest)[:8],
                "norm": normalizer.VERSION,
                "refs": self.corpus.test_digest[:8],
                "rule": evaluator_config.rule_version,
                **encoder_parts,
            }
        )

    @property
    def _meaning_model(self) -> str:
        name = self._config.meaning_model
        return (
            name if name and not is_auto(name) else get_default_models(self.corpus)["meaning_model"]
        )

    @cached_property
    def _acceptability_scorer(self) -> AcceptabilityScorer:
        return self.make_acceptability_scorer(self._meaning_model)

    def make_acceptability_scorer(self, meaning_model: str) -> AcceptabilityScorer:
        """Load the models of `meaning` and `joint`. Raise `UserError` if one is unavailable."""
        encoder = SemanticSimilarityScorer(meaning_model, self.device_config)
        if isinstance(self.perplexity_scorer, CachedPerplexityScorer):
            return AcceptabilityScorer(self.corpus, encoder, self.perplexity_scorer)
        name = self._config.get_fluency_model(self.corpus)
        fluency_model = CachedPerplexityScorer(name, self.device_config) if name else None
        return AcceptabilityScorer(self.corpus, encoder, fluency_model)

    @property
    def scoring_models(self) -> ScoringModels:
        """The judge and the language model, as the eligibility rule uses them."""
        return ScoringModels(self.judge.predict_styles, self.compute_sentence_nll)

    def check_judge(self) -> None:
        """Raise `UserError` if the style classifier's validation accuracy is close to chance."""
        validation_lines = self.judge.get_validation_lines()
        if not all(validation_lines):
            return
        accuracy = 100 * fmean(
            fmean(prediction == style for prediction in self.judge.predict_styles(lines))
            for style, lines in enumerate(validation_lines)
        )
        chance = 100 / len(self.corpus.styles)
        min_accuracy = chance + _MIN_JUDGE_SKILL * (100 - chance)
        if accuracy < min_accuracy:
            line_count = sum(map(len, validation_lines))
            raise UserError(
                f"The judge cannot tell the styles apart: it is right on {accuracy:.0f}% of "
                f"{line_count:,} sentences that it did not train on, where guessing "
                f"gives {chance:.0f}% and {min_accuracy:.0f}% is needed. See with "
                "`tst-search data` whether the corpus was read as you meant, or bring more "
                "sentences."
            )

    def convert_scores(
        self, scores: Scores, outputs: Outputs, split: Split, variant: EvaluatorConfig
    ) -> Scores:
        """Return this evaluator's `scores` of `outputs` under the rule and digest of `variant`."""
        reason = scores.reason
        if variant.rule_version != self._rule_version:
            outputs = [[normalizer.normalize(line) for line in lines] for lines in outputs]
            reason = self._splits[split].rule.get_ineligibility_reason(
                outputs, variant.rule_version, self.scoring_models
            )
        return replace(scores, reason=reason, signature=self._make_signature(variant))

    def score(self, outputs: Outputs, split: Split, *, with_perplexity: bool = True) -> Scores:
        """Score `outputs` on `split`.

        Args:
            outputs: For each direction, one rewrite for each sentence of `split`.
            split: The split that was rewritten.
            with_perplexity: If False, skip `ppl`, which dominates the cost, and what needs it: the
                `extra_metrics` and the eligibility rule's padding gain.

        Raises:
            ValueError: The line counts of `outputs` differ from those of `split`.
        """
        if split not in self._splits:
            self._splits[split] = _SplitReferences(self.corpus, self.corpus.get_directions(split))
        return self._score(outputs, self._splits[split], with_perplexity)

    def score_by_direction(self, outputs: Outputs, split: Split) -> list[dict[str, Any]]:
        """Return each direction's `source` and `target` styles and its metrics on `split`."""
        corpus = self.corpus
        return [
            {"source": corpus.styles[d.source], "target": corpus.styles[d.target]}
            | self._score([lines], _SplitReferences(corpus, [d]), True).metrics()
            for d, lines in zip(corpus.get_directions(split), outputs, strict=True)
        ]

    def _score(
        self, outputs: Outputs, split_references: _SplitReferences, with_perplexity: bool
    ) -> Scores:
        if (line_counts := [len(lines) for lines in outputs]) != split_references.line_counts:
            raise ValueError(
                f"Expected {split_references.line_counts} outputs by direction, not {line_counts}."
            )
        outputs = [[normalize_output(line) for line in lines] for lines in outputs]
        lines = list(chain.from_iterable(outputs))
        ppl = self.perplexity_scorer.compute_perplexity(lines) if with_perplexity else math.inf
        scores = Scores(
            sta=_compute_match_percent(self.judge.predict_styles(lines), split_references.targets),
            self_bleu=_compute_bleu(split_references.sources_bleu, lines),
            bleu_h=_compute_bleu(split_references.first_bleu, lines)
            if split_references.first_bleu
            else None,
            bleu_h4=_compute_bleu(split_references.all_bleu, lines)
            if split_references.all_bleu
            else None,
            ppl=ppl if math.isfinite(ppl) else None,
            length_ratio=_count_tokens(lines) / _count_tokens(split_references.sources),
            copy_rate=_compute_match_percent(lines, split_references.sources),
            reason=split_references.rule.get_ineligibility_reason(
                outputs, self._rule_version, self.scoring_models if with_perplexity else None
            ),
            signature=self.signature,
        )
        if not (with_perplexity and self.extra_metrics):
            return scores
        metric_inputs = MetricInputs(
            sources=[*split_references.sources],
            rewrites=lines,
            references=[*split_references.references],
            styles=[self.corpus.styles[target] for target in split_references.targets],
            scores=scores,
        )
        return self.add_metrics(self.extra_metrics, metric_inputs)

    def add_metrics(self, names: Sequence[str], metric_inputs: MetricInputs) -> Scores:
        """Return the scores in `metric_inputs`, with the optional or custom metrics `names`."""
        values: dict[str, Any] = {
            name: self._compute_optional_metric(name, metric_inputs)
            for name in names
            if not is_custom_metric(name)
        }
        scores = replace(metric_inputs.scores, **values)
        metric_inputs = replace(metric_inputs, scores=scores)
        custom_names = filter(is_custom_metric, names)
        custom_values = {name: compute_custom_metric(name, metric_inputs) for name in custom_names}
        return replace(scores, own=scores.own | custom_values)

    def _compute_optional_metric(self, name: str, metric_inputs: MetricInputs) -> float | None:
        sources, rewrites = metric_inputs.sources, metric_inputs.rewrites
        if name in REFERENCE_METRICS:
            return REFERENCE_METRICS[name](rewrites, metric_inputs.references)
        scorer = self._acceptability_scorer
        if name == "meaning":
            return fmean(scorer.encoder.compute_similarities(sources, rewrites))
        targets = [*map(self.corpus.styles.index, metric_inputs.styles)]
        return 100 * fmean(v.acceptable for v in scorer.score_rewrites(sources, rewrites, targets))

    def compute_sentence_nll(self, lines: Sequence[str]) -> list[SentenceNll]:
        """Return the negative log-likelihood and token count of each of the normalized `lines`."""
        if not isinstance(self.perplexity_scorer, KenLMPerplexityScorer):
            return self.perplexity_scorer.compute_sentence_nll(lines)

        def compute_nll(*sentences: str) -> float:  # KenLM counts the words and each sentence's end
            token_count = _count_tokens(sentences) + len(sentences)
            return token_count * math.log(self.perplexity_scorer.compute_perplexity(sentences))

        # Score each line with the sentence "a", since an empty line alone has no perplexity.
        return [
            (compute_nll("a", line) - compute_nll("a"), _count_tokens([line]) + 1) for line in lines
        ]


class _SplitReferences:
    """The sources, BLEU references and eligibility rule of a split, computed once."""

    def __init__(self, corpus: Corpus, directions: list[TransferDirection]) -> None:
        self.line_counts = [len(d.sentences) for d in directions]
        self.sources = [line for d in directions for line in d.sentences]
        self.targets = [d.target for d in directions for _ in d.sentences]
        self.references = [row for d in directions for row in d.references]
        # sacrebleu takes one list for each reference, with None where a sentence has fewer.
        references = list(zip_longest(*self.references))
        self.sources_bleu = _build_bleu([self.sources])
        self.first_bleu = _build_bleu(references[:1]) if references else None
        self.all_bleu = _build_bleu(references) if references else None
        self.rule = eligibility.Eligibility(corpus, directions)


def normalize_output(line: str) -> str:
    """Normalize `line`, which may be normalized already, and retain its raw text."""
    return normalize_retaining_raw(get_raw_text(line))


def _build_bleu(references: Sequence[Sequence[str]]) -> BLEU:
    return BLEU(tokenize="none", force=True, references=references)


def _compute_bleu(metric: BLEU, lines: list[str]) -> float:
    return min(100.0, metric.corpus_score(lines, None).score)


def _compute_match_percent(actual: Sequence[object], expected: Sequence[object]) -> float:
    return 100 * sum(a == b for a, b in zip(actual, expected, strict=True)) / len(actual)


def _count_tokens(lines: Sequence[str]) -> int:
    return sum(len(line.split()) for line in lines)
