"""The rule that a model must beat its unchanged sources to win a search."""

from collections.abc import Mapping
from dataclasses import replace

from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.scores import format_metric

# The objectives that reward style. Any other, such as self_bleu, may be optimal for a copy.
_STYLE_OBJECTIVES = ("sta", "g2", "g2_h4", "gm4", "gm4_h4", "joint")


def score_sources(evaluator: Evaluator, objective: Objective) -> dict[str, float]:
    """Return the built-in metrics of the unchanged sources on `objective.select_on`."""
    sources = [d.sentences for d in evaluator.corpus.get_directions(objective.select_on)]
    # with_perplexity=True would call the custom metrics, which may be undefined for a copy.
    scores = evaluator.score(sources, objective.select_on, with_perplexity=False)
    if objective.needs_perplexity(objective.objective):
        lines = [line for direction in sources for line in direction]
        scores = replace(scores, ppl=evaluator.perplexity_scorer.compute_perplexity(lines))
    known_values = {"meaning": 1.0, "joint": 0.0}  # by definition, so no model is loaded
    names = objective.optional_metrics
    return scores.metrics() | {key: value for key, value in known_values.items() if key in names}


def transfers_style(metrics: Mapping[str, float], source_metrics: Mapping[str, float]) -> bool:
    """Test whether the style accuracy in `metrics` is above that of the unchanged sources."""
    return metrics["sta"] > source_metrics["sta"]


def check_beats_sources(
    metrics: Mapping[str, float], source_metrics: Mapping[str, float], objective: Objective
) -> str | None:
    """Return why `metrics` do not beat `source_metrics`, or None if they do.

    `sta` must be higher. So must an objective that rewards style, unless the sources break one of
    the constraints and are therefore infeasible.
    """
    key = objective.objective
    if not transfers_style(metrics, source_metrics):
        key = "sta"
    elif (
        key not in _STYLE_OBJECTIVES
        or objective.direction != "maximise"
        or objective.find_violated_constraint(source_metrics)
        or metrics.get(key, 0.0) > source_metrics[key]
    ):
        return None
    return (
        f"it does not beat its unchanged sources: {key} is {format_metric(key, metrics.get(key))}, "
        f"against their {format_metric(key, source_metrics[key])}, and it copies "
        f"{metrics['copy_rate']:.0f}% of the lines"
    )
