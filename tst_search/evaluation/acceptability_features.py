"""The sentence-level evidence that `acceptable` weighs. None of it is specific to one task."""

import math
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from tst_search.corpus.corpus import Corpus, sample_evenly
from tst_search.evaluation.detokenization import detokenize
from tst_search.evaluation.perplexity.causal_lm import CachedPerplexityScorer
from tst_search.evaluation.semantic_similarity import SemanticSimilarityScorer
from tst_search.evaluation.style_accuracy.char_ngram import CharNgramStyleClassifier
from tst_search.evaluation.style_accuracy.embedding_probe import EmbeddingStyleClassifier
from tst_search.modeling.causal_lm import SentenceNll

Features = dict[str, float]  # by the names in docs/metrics.md

_CALIBRATION_SIZE = 100  # training sentences of each style
_UNIGRAM_SAMPLE_SIZE = 20_000  # training sentences of each style
_WORD_SURPRISAL = 8.0  # nats, for a typical content word


class FeatureExtractor:
    """Measures rewrites of `corpus`. Without `fluency_model`, it omits the fluency features."""

    def __init__(
        self,
        corpus: Corpus,
        encoder: SemanticSimilarityScorer,
        fluency_model: CachedPerplexityScorer | None,
    ) -> None:
        self._corpus, self._encoder, self._fluency_model = corpus, encoder, fluency_model
        self._classifiers = (
            EmbeddingStyleClassifier(corpus, encoder),
            CharNgramStyleClassifier(corpus),
        )
        self._calibration_lines = [sample_evenly(s, _CALIBRATION_SIZE) for s in corpus.train]

    def compute_features(
        self, sources: Sequence[str], rewrites: Sequence[str], targets: Sequence[int]
    ) -> list[Features]:
        """Return the features of each normalized rewrite of `sources` into the style `targets`."""
        similarities = self._encoder.compute_similarities(sources, rewrites)
        margins = (self._compute_margins(rewrites, targets) / self._margin_scales).mean(1).tolist()
        fluency_features = self._compute_fluency_features(sources, rewrites, targets)
        return [
            {"meaning": similarity, "style_margin": margin}
            | self._compute_edit_features(source.split(), rewrite.split())
            | fluency
            for source, rewrite, similarity, margin, fluency in zip(
                sources, rewrites, similarities, margins, fluency_features, strict=True
            )
        ]

    def _compute_margins(self, lines: Sequence[str], targets: Sequence[int]) -> Tensor:
        """Return each (line, classifier)'s logit of the target style, minus its best other one."""
        logits = torch.stack([c.compute_logits(lines) for c in self._classifiers], 1)
        is_target = torch.arange(len(self._corpus.styles)) == torch.tensor(targets)[:, None, None]
        return (logits * is_target).sum(-1) - logits.masked_fill(is_target, -math.inf).amax(-1)

    @cached_property
    def _margin_scales(self) -> Tensor:
        """Each classifier's mean absolute margin on the training text."""
        lines = [line for sample in self._calibration_lines for line in sample]
        styles = [style for style, sample in enumerate(self._calibration_lines) for _ in sample]
        return self._compute_margins(lines, styles).abs().mean(0).clamp(min=1e-6)

    def _compute_edit_features(self, source: list[str], rewrite: list[str]) -> Features:
        counts, total = self._unigram_counts
        surprisal = sum(math.log(total / (counts[w] + 1)) for w in rewrite if w not in source)
        opcodes = SequenceMatcher(None, source, rewrite, autojunk=False).get_opcodes()
        repeat_count = (len(rewrite) - len(set(rewrite))) - (len(source) - len(set(source)))
        return {
            "new_content": math.log1p(surprisal / _WORD_SURPRISAL),
            "edit_spans": math.log1p(sum(tag != "equal" for tag, *_ in opcodes)),
            "repeated_words": math.log1p(max(0, repeat_count)),
        }

    @cached_property
    def _unigram_counts(self) -> tuple[Counter[str], int]:
        samples = (sample_evenly(lines, _UNIGRAM_SAMPLE_SIZE) for lines in self._corpus.train)
        counts = Counter(word for lines in samples for line in lines for word in line.split())
        return counts, counts.total() + 1

    def _compute_fluency_features(
        self, sources: Sequence[str], rewrites: Sequence[str], targets: Sequence[int]
    ) -> list[Features]:
        if self._fluency_model is None:
            return [{} for _ in sources]
        typical_log_nlls = {
            style: fmean(
                math.log1p(nll) for nll, _ in self._compute_nlls(self._calibration_lines[style])
            )
            for style in set(targets)
        }
        nlls = self._compute_nlls([*sources, *rewrites])  # together, as they share prefixes
        return [
            {
                "nll_change": nll / max(1, count) - source_nll / max(1, source_count),
                "relative_nll": math.log1p(nll) - typical_log_nlls[target],
            }
            for (source_nll, source_count), (nll, count), target in zip(
                nlls[: len(sources)], nlls[len(sources) :], targets, strict=True
            )
        ]

    def _compute_nlls(self, lines: Sequence[str]) -> list[SentenceNll]:
        assert self._fluency_model
        return self._fluency_model.compute_sentence_nll([*map(detokenize, lines)])
