"""The verdict on sequencing, from matched pairs on seeds that selected neither configuration.

docs/searching.md gives the method.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, Literal, NamedTuple

import numpy as np

from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import format_delta, format_interval
from tst_search.results.intervals import Interval, compute_t_quantile
from tst_search.results.pairing import (
    drop_schedule,
    filter_baseline_trials,
    get_schedule,
    is_comparable,
    is_sequence,
    is_together,
)
from tst_search.results.records import TrialRecord

Verdict = Literal["helped", "hurt", "tie", "unknown"]

MIN_PAIR_COUNT = 2  # for a variance
# Without jackknife values, a difference under this fraction of the objective gets no direction.
_MIN_RELATIVE_DIFFERENCE = 0.02
_HEADLINES = {
    "helped": "Sequencing beat training on all the losses together.",
    "hurt": "Sequencing did worse than training on all the losses together.",
    "tie": "Sequencing tied with training on all the losses together.",
    "unknown": "Whether sequencing helps is unknown.",
}


class Pair(NamedTuple):
    """Two trials with the same seed that differ only in the schedule."""

    sequence: TrialRecord
    together: TrialRecord

    def compute_difference(self, metric: str) -> float:
        """Return the sequence's `metric` minus that of `together`."""
        return self.sequence.metrics.get(metric, 0.0) - self.together.metrics.get(metric, 0.0)


@dataclass(frozen=True, kw_only=True)
class ScheduleComparison:
    """The objective of the best sequence minus that of `together`, at equal settings."""

    objective: Objective
    verdict: Verdict = "unknown"
    # The pairs at the best sequence's settings, then any at the best `together`'s.
    pair_groups: list[list[Pair]] = field(default_factory=list)
    difference: float | None = None
    interval: Interval | None = None
    includes_sentence_noise: bool = False
    excluded_trial_count: int = 0  # failed or ineligible reruns at the settings compared
    reason: str | None = None  # why the verdict is unknown

    @property
    def pairs(self) -> list[Pair]:
        """The pairs from which `interval` is computed."""
        return [pair for group in self.pair_groups for pair in group] if self.interval else []

    def to_json(self) -> dict[str, Any]:
        """Return the `sequencing` object of results.json."""
        first_pair = self.pair_groups[0][0] if self.pair_groups else None
        return {
            "verdict": self.verdict,
            "sequence": first_pair and first_pair.sequence.trial,
            "together": first_pair and first_pair.together.trial,
            "difference": self.difference,
            "interval": self.interval and list(self.interval),
            "pairs": [[pair.sequence.trial, pair.together.trial] for pair in self.pairs],
            "includes_sentence_noise": self.includes_sentence_noise,
            "reason": self.reason,
        }

    def describe(self) -> tuple[str, str]:
        """Return the verdict as one sentence, and the sentences that support it."""
        sentences, objective = [self.reason] if self.reason else [], self.objective.objective
        if self.difference is not None:
            first_pair = self.pair_groups[0][0]
            sentence = (
                f"At equal settings, {first_pair.sequence.name} minus {first_pair.together.name} "
                f"is {format_delta(objective, self.difference)} {objective} "
                f"on the {self.objective.select_on} split"
            )
            if self.interval:
                sources = "seeds and sentences" if self.includes_sentence_noise else "seeds only"
                note = ", at the best settings of each" if len(self.pair_groups) > 1 else ""
                sentence += (
                    f" (95% interval over {sources}: {format_interval(objective, self.interval)})."
                    f" That is from {len(self.pairs)} matched pairs on new seeds{note}."
                )
            else:
                sentence += f", on seed {first_pair.sequence.seed} alone."
            sentences.append(sentence)
        if count := self.excluded_trial_count:
            subject = "trial is" if count == 1 else "trials are"
            sentences.append(f"{count} failed or ineligible {subject} left out.")
        return _HEADLINES[self.verdict], " ".join(sentences)


def compare_schedules(
    ranking: list[TrialRecord], reruns: list[TrialRecord], objective: Objective
) -> ScheduleComparison:
    """Compare the best sequence with `together` at equal settings.

    Only the selection seed decides which configurations are compared, so scores on the other seeds
    are unbiased. If the best sequence has too few pairs, the next best that has enough is used.

    Args:
        ranking: The complete trials on the selection seed, best first.
        reruns: The trials on all other seeds, in any state.
        objective: The metric to compare, and its direction.

    Returns:
        The comparison, whose verdict is `unknown` if no sequence has `MIN_PAIR_COUNT` pairs.
    """
    sequences = [record for record in ranking if is_sequence(record.config)]
    for sequence in sequences:
        groups = _find_pair_groups(sequence, ranking, reruns)
        if all(groups) and sum(map(len, groups)) >= MIN_PAIR_COUNT:
            return _estimate_difference(groups, reruns, objective)
    return _build_unknown_verdict(sequences, ranking, reruns, objective)


def _find_pairs(records: Sequence[TrialRecord], base: TrialRecord) -> list[list[Pair]]:
    """Return a list of pairs for each sequence in `records` that has `base`'s settings."""
    settings = drop_schedule(base.config)
    matches = [r for r in records if is_comparable(r) and drop_schedule(r.config) == settings]
    together_by_seed = {record.seed: record for record in matches if is_together(record.config)}
    pairs_by_key = defaultdict(list)
    for record in matches:
        if is_sequence(record.config) and record.seed in together_by_seed:
            pairs_by_key[record.key].append(Pair(record, together_by_seed[record.seed]))
    return list(pairs_by_key.values())


def _find_sequence_pairs(records: Sequence[TrialRecord], sequence: TrialRecord) -> list[Pair]:
    groups = _find_pairs(records, sequence)
    return next((group for group in groups if group[0].sequence.key == sequence.key), [])


def _find_pair_groups(
    sequence: TrialRecord, ranking: list[TrialRecord], reruns: list[TrialRecord]
) -> list[list[Pair]]:
    """Return the pairs at `sequence`'s settings, and at the best `together`'s if those differ.

    A group is empty if it is required and has no pair.
    """
    if not (sequence_pairs := _find_sequence_pairs(reruns, sequence)):
        return [sequence_pairs]
    schedule, last_trial = (
        get_schedule(sequence.config),
        max(p.sequence.trial for p in sequence_pairs),
    )
    is_required = False
    for baseline in filter_baseline_trials(sequence, ranking):
        if baseline.key == sequence_pairs[0].together.key:
            break
        if groups := _find_pairs(reruns, baseline):
            return [
                sequence_pairs,
                max(groups, key=lambda group: get_schedule(group[0].sequence.config) == schedule),
            ]
        # A baseline that started after these pairs, near the end of the budget, is optional.
        is_required |= baseline.trial < last_trial
    return [sequence_pairs, []] if is_required else [sequence_pairs]


def _estimate_difference(
    groups: list[list[Pair]], reruns: list[TrialRecord], objective: Objective
) -> ScheduleComparison:
    """Average the pairs' differences, with equal weight for each of `groups`."""
    pairs = [pair for group in groups for pair in group]
    weights = [1 / (len(groups) * len(group)) for group in groups for _ in group]
    differences = [pair.compute_difference(objective.objective) for pair in pairs]
    difference = fmean(differences, weights)
    seed_margin = compute_t_quantile(len(pairs) - 1) * stdev(differences) * math.hypot(*weights)
    sentence_margin = _compute_sentence_margin(pairs, weights)
    # Each term keeps its own t quantile: Welch's approximation is too narrow with so few seeds.
    margin = math.hypot(seed_margin, sentence_margin or 0.0)

    verdict: Verdict = "helped" if objective.to_signed_score(difference) > 0 else "hurt"
    scale, reason = abs(pairs[0].together.metrics.get(objective.objective, 0.0)), None
    if abs(difference) <= margin:
        verdict = "tie"
    elif sentence_margin is None and abs(difference) < _MIN_RELATIVE_DIFFERENCE * scale:
        verdict = "unknown"
        reason = (
            "The trials have no record of the test sentences' noise, which could explain a "
            f"difference of under {_MIN_RELATIVE_DIFFERENCE:.0%}."
        )
    keys = {record.key for pair in pairs for record in pair}
    return ScheduleComparison(
        objective=objective,
        verdict=verdict,
        pair_groups=groups,
        difference=difference,
        interval=(difference - margin, difference + margin),
        includes_sentence_noise=sentence_margin is not None,
        excluded_trial_count=sum(r.key in keys and r.state != "complete" for r in reruns),
        reason=reason,
    )


def _compute_sentence_margin(pairs: list[Pair], weights: list[float]) -> float | None:
    """Return the half-width due to the sentences, by a paired jackknife; None if not recorded."""
    group_counts = {len(record.result.jackknife) for pair in pairs for record in pair}
    if len(group_counts) > 1 or (group_count := group_counts.pop()) < 2:
        return None
    values = np.array([[record.result.jackknife for record in pair] for pair in pairs])
    replicates = np.array(weights) @ (values[:, 0] - values[:, 1])  # (group_count,)
    return compute_t_quantile(group_count - 1) * math.sqrt((group_count - 1) * replicates.var())


def _build_unknown_verdict(
    sequences: list[TrialRecord],
    ranking: list[TrialRecord],
    reruns: list[TrialRecord],
    objective: Objective,
) -> ScheduleComparison:
    """Return an `unknown` verdict with its reason, and the difference in one pair, if any."""
    if not sequences:
        reason = "No eligible trial adds all the losses in sequence."
        return ScheduleComparison(objective=objective, reason=reason)
    reason = (
        f"That takes {MIN_PAIR_COUNT} pairs of eligible trials on new seeds that differ only in "
        "the schedule, at the settings of both the best sequence and the best `together`."
    )
    bases = [sequences[0], *filter_baseline_trials(sequences[0], ranking)[:1]]
    settings = [drop_schedule(record.config) for record in bases]
    excluded_count = sum(
        record.state != "complete" and drop_schedule(record.config) in settings for record in reruns
    )
    if not excluded_count:
        reason += " A larger budget runs them, with `seeds` of 2 or more and `baseline: together`."
    pairs = _find_sequence_pairs([*reruns, *ranking], sequences[0])[:1]
    return ScheduleComparison(
        objective=objective,
        pair_groups=[pairs] if pairs else [],
        difference=pairs[0].compute_difference(objective.objective) if pairs else None,
        excluded_trial_count=excluded_count,
        reason=reason,
    )
