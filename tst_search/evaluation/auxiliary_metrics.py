"""Metrics beside the objective, which reveal overfitting to it."""

import math
from dataclasses import asdict
from functools import cached_property
from statistics import fmean

import numpy as np

from tst_search.corpus.corpus import Split, sample_evenly
from tst_search.evaluation.acceptability import AcceptabilityScorer
from tst_search.evaluation.evaluator import Evaluator, Outputs, normalize_output
from tst_search.evaluation.scores import ExtendedScores, Scores
from tst_search.evaluation.sentence_scores import SentenceScores, compute_bleu_counts
from tst_search.evaluation.style_accuracy.char_ngram import CharNgramStyleClassifier

_REFERENCE_PASS_RATE = 0.9  # the fraction of references that pass each threshold
_UNRELATED_PASS_RATE = 0.05  # without references, the fraction of unrelated pairs that pass
_MAX_CALIBRATION_PAIRS = 200


class AuxiliaryEvaluator:
    """Computes `sta_second`, `meaning` and `joint`.

    The thresholds, which name the fault of an unacceptable rewrite, are calibrated on the search
    split, whichever split is scored.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        meaning_model: str,
        acceptability_scorer: AcceptabilityScorer | None,
    ) -> None:
        self._evaluator, self._model_name = evaluator, meaning_model
        self._acceptability_scorer = acceptability_scorer
        self._similarity_scorer = acceptability_scorer.encoder if acceptability_scorer else None
        self._classifier = CharNgramStyleClassifier(evaluator.corpus)
        # Pair each source with one reference, in rotation, or with itself if it has none.
        pairs = [
            (source, row[i % len(row)] if row else source)
            for d in evaluator.corpus.get_directions("search")
            for i, (source, row) in enumerate(zip(d.sentences, d.references, strict=True))
        ]
        self._sources, self._references = zip(
            *sample_evenly(pairs, _MAX_CALIBRATION_PAIRS), strict=True
        )

    @cached_property
    def max_perplexity(self) -> float:
        """The highest sentence perplexity that passes the fluency check."""
        mean_nlls = [
            nll / token_count
            for nll, token_count in self._evaluator.compute_sentence_nll(self._references)
            if token_count
        ]
        return math.exp(np.quantile(mean_nlls, _REFERENCE_PASS_RATE))

    @cached_property
    def min_similarity(self) -> float | None:
        """The lowest cosine that passes the meaning check, or None without an embedding model."""
        if self._similarity_scorer is None:
            return None
        if self._evaluator.corpus.references:
            similarities = self._similarity_scorer.compute_similarities(
                self._sources, self._references
            )
            return float(np.quantile(similarities, 1 - _REFERENCE_PASS_RATE))
        embeddings = self._similarity_scorer.embed_sentences(sorted(set(self._sources))).numpy()
        unrelated_similarities = (embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 1)]
        return (
            float(np.quantile(unrelated_similarities, 1 - _UNRELATED_PASS_RATE))
            if len(unrelated_similarities)
            else 0.0
        )

    def score_sentences(self, outputs: Outputs, split: Split) -> list[SentenceScores]:
        """Return the statistics of each line of `outputs` on `split`, in direction order."""
        evaluator, corpus = self._evaluator, self._evaluator.corpus
        rows = [
            (source, normalize_output(line), references, d.target)
            for d, lines in zip(corpus.get_directions(split), outputs, strict=True)
            for source, line, references in zip(d.sentences, lines, d.references, strict=True)
        ]
        sources, texts = [row[0] for row in rows], [row[1] for row in rows]
        judge_styles, second_styles = (
            evaluator.judge.predict_styles(texts),
            self._classifier.predict_styles(texts),
        )
        scorer, targets = self._acceptability_scorer, [row[3] for row in rows]
        verdicts = scorer.score_rewrites(sources, texts, targets) if scorer else [None] * len(rows)
        sentence_nlls = evaluator.compute_sentence_nll(texts)
        rewrites = []
        for i, (source, text, references, target) in enumerate(rows):
            verdict = verdicts[i]
            bleu_references = {
                "self_bleu": [source],
                "bleu_h": references[:1],
                "bleu_h4": references,
            }
            rewrites.append(
                SentenceScores(
                    source=source,
                    text=text,
                    references=list(references),
                    style=corpus.styles[target],
                    styled=judge_styles[i] == target,
                    styled_second=second_styles[i] == target,
                    meaning=verdict.features["meaning"] if verdict else None,
                    acceptable=verdict.acceptable if verdict else None,
                    measures=verdict.features | {"acceptability": verdict.probability}
                    if verdict
                    else {},
                    nll=sentence_nlls[i][0],
                    pieces=sentence_nlls[i][1],
                    bleu={
                        key: compute_bleu_counts(text, lines)
                        for key, lines in bleu_references.items()
                        if lines
                    },
                )
            )
        return rewrites

    def extend_scores(self, scores: Scores, rewrites: list[SentenceScores]) -> ExtendedScores:
        """Return `scores` with the auxiliary metrics of `rewrites`, from `score_sentences`."""
        scorer, fields = self._acceptability_scorer, asdict(scores)
        if scorer:
            fields["meaning"] = fmean(r.meaning or 0.0 for r in rewrites)
            fields["joint"] = 100 * fmean(bool(r.acceptable) for r in rewrites)
        return ExtendedScores(
            **fields,
            sta_second=100 * fmean(r.styled_second for r in rewrites),
            least_meaning=self.min_similarity,
            most_ppl=self.max_perplexity,
            meaning_model=self._model_name,
            joint_signature=scorer.signature if scorer else None,
        )
