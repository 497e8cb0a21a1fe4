"""The summary statements that both the terminal and the report show."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from tst_search.console import format_count
from tst_search.evaluation.scores import Scores, format_metric

if TYPE_CHECKING:
    from tst_search.evaluation.baselines import Baselines
    from tst_search.results.records import TrialRecord
    from tst_search.results.results import Results

RERUN_MEAN_NOTE = "A rerun mean and its interval leave out the seed that selected the leaders."
SINGLE_SEED_NOTE = "Each configuration ran on one seed, so small differences may be noise."
_MAX_REASON_COUNT = 5


class SummaryItem(NamedTuple):
    """A one-sentence `headline` and its supporting `detail`."""

    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


def describe_sequencing(results: Results) -> SummaryItem:
    """Return the verdict of `results` on loss sequencing, with the estimate that supports it."""
    return SummaryItem(*results.leaderboard.sequencing.describe())


def describe_front(results: Results) -> SummaryItem:
    """Return the size of the Pareto front of `results`, and what its first objective decides."""
    objective, trial_count = results.search_objective, len(results.pareto)
    return SummaryItem(
        f"The Pareto front of {' and '.join(objective.objectives)} has "
        f"{format_count(trial_count, 'trial')}.",
        f"Each is one seed on the {objective.select_on} split, so selection biases its scores. The "
        f"winner, the leaderboard and the verdict use the first objective, {objective.objective}.",
    )


def describe_model(results: Results, record: TrialRecord) -> str:
    """Return where the model of `record`, a trial on the Pareto front, is stored."""
    if record is results.best:
        return "best/"
    is_stored = record.trial in results.model_trial_ids
    return f"models/{record.trial}/" if is_stored else "over checkpoint_gb"


def describe_missing_winner(results: Results) -> SummaryItem:
    """Return why `results.best` is None, with the trials' most frequent reasons."""
    if not results.trials:
        return SummaryItem("There is no winner.", "No trial has ended yet.")
    if results.leaderboard.ranked:
        return SummaryItem("There is no winner.", "Some trials are eligible, but best/ is missing.")
    reason_counts = Counter(record.reason for record in results.trials).most_common(
        _MAX_REASON_COUNT
    )
    reasons = [
        f"{count:,} {'trial' if count == 1 else 'trials'}: {reason}"
        for reason, count in reason_counts
    ]
    return SummaryItem(
        "There is no winner: no trial has given an eligible model.", "\n".join(reasons)
    )


def describe_copy_deficit(
    subject: str, holdout: Scores, baselines: Baselines
) -> SummaryItem | None:
    """Return a warning if `subject`'s `holdout` `bleu_h4` is below the copy's, else None."""
    model_bleu, copy_bleu = holdout.bleu_h4, baselines.copy.bleu_h4
    if model_bleu is None or copy_bleu is None or model_bleu >= copy_bleu:
        return None
    return SummaryItem(
        f"The {subject} is below the copy baseline on BLEU against the references.",
        f"Its bleu_h4 on the holdout is {format_metric('bleu_h4', model_bleu)}, and the unchanged "
        f"sources score {format_metric('bleu_h4', copy_bleu)}.",
    )


def describe_baselines(baselines: Baselines) -> str:
    """Return the definitions of `baselines`, and the style classifier's accuracy."""
    if baselines.reference is None:
        reference = "The corpus has no references."
    elif baselines.reference.bleu_h4 is None:
        reference = "reference is the only reference, so it has no BLEU against others."
    else:
        reference = "reference is the first reference, scored against the others."
    return (
        f"copy is the unchanged sources. {reference}\n"
        f"The judge's accuracy on the holdout's own sentences is {baselines.judge_accuracy:.1f}%."
    )
