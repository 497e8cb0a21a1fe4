"""Example rewrites for the report, with a word-level diff against their sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from tst_search.corpus.corpus import sample_evenly
from tst_search.evaluation.sentence_scores import SentenceScores
from tst_search.reporting.report_data import ReportData
from tst_search.results.holdout_predictions import HoldoutPredictions

_SAMPLE_COUNT = 10
_MAX_EXAMPLE_COUNT = 1000  # in the collapsed list

MarkedText = list[tuple[str, bool]]  # runs of words, and whether each was changed


@dataclass(frozen=True)
class Example:
    """A source and its rewrite into `style`. The samples in a trial record have no `scores`."""

    style: str
    source: MarkedText
    rewrite: MarkedText
    references: Sequence[str] = ()
    scores: SentenceScores | None = None
    failed_checks: Sequence[str] = ()


@dataclass(frozen=True)
class Examples:
    """The lists of examples in a report."""

    evenly_spaced: list[Example]
    worst: list[Example]
    extended: list[Example]
    trial: int | None = None  # the trial whose samples are used, if there are no predictions


def select_examples(report_data: ReportData) -> Examples | None:
    """Select examples from the holdout predictions of `report_data`, or else from a trial record.

    Returns:
        The examples, or None if there are neither predictions nor samples.
    """
    if report_data.predictions:
        return _select_from_predictions(report_data.predictions)
    results = report_data.results
    assert results
    records_with_samples = [record for record in results.trials if record.result.samples]
    record = results.best or max(
        records_with_samples, key=results.leaderboard.get_signed_score, default=None
    )
    if not (record and record.result.samples):
        return None
    examples = [
        Example(sample.style, *mark_changes(sample.source, sample.rewrite))
        for sample in record.result.samples
    ]
    return Examples(examples, [], [], record.trial)


def mark_changes(source: str, rewrite: str) -> tuple[MarkedText, MarkedText]:
    """Split `source` and `rewrite` into runs of words, and mark the runs that differ."""
    source_words, rewrite_words = source.split(), rewrite.split()
    opcodes = SequenceMatcher(None, source_words, rewrite_words, autojunk=False).get_opcodes()
    return (
        [(" ".join(source_words[i:j]), tag != "equal") for tag, i, j, _, _ in opcodes if i < j],
        [(" ".join(rewrite_words[i:j]), tag != "equal") for tag, _, _, i, j in opcodes if i < j],
    )


def _select_from_predictions(predictions: HoldoutPredictions) -> Examples:
    min_similarity, max_perplexity = predictions.scores.least_meaning, predictions.scores.most_ppl

    def build_examples(rewrites: Sequence[SentenceScores]) -> list[Example]:
        return [
            Example(
                r.style,
                *mark_changes(r.source, r.text),
                r.references,
                r,
                r.list_failed_checks(min_similarity, max_perplexity),
            )
            for r in rewrites
        ]

    rewrites = predictions.rewrites
    failing = [r for r in rewrites if r.list_failed_checks(min_similarity, max_perplexity)]
    failing.sort(
        key=lambda r: (
            -len(r.list_failed_checks(min_similarity, max_perplexity)),
            r.meaning or 0.0,
            -r.ppl,
        )
    )
    return Examples(
        build_examples(sample_evenly(rewrites, _SAMPLE_COUNT)),
        build_examples(failing[:_SAMPLE_COUNT]),
        build_examples(sample_evenly(rewrites, _MAX_EXAMPLE_COUNT)),
    )
