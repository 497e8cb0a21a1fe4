"""The Pareto front of a search with several objectives."""

from collections.abc import Iterable, Sequence

import numpy as np

from tst_search.evaluation.objective import Objective
from tst_search.results.records import TrialRecord


def compute_pareto_front(records: Iterable[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """Return the complete `records` that no other dominates, best on the first objective first.

    A trial dominates another if it is at least as good on every objective, and better on one.
    """
    scored = [(objective.to_signed_scores(r.metrics), r) for r in records if r.state == "complete"]
    front: list[tuple[tuple[float, ...], TrialRecord]] = []
    # In this order, only an earlier trial can dominate a later one.
    for scores, record in sorted(scored, key=lambda pair: (pair[0], -pair[1].trial), reverse=True):
        if not any(_dominates(other, scores) for other, _ in front):
            front.append((scores, record))
    return [record for _, record in front]


def order_by_spread(front: Sequence[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """Order `front` so that each prefix spans it.

    The best trial on each objective is first. Each next one is the farthest from those before it.
    """
    if not front:
        return []
    points = np.array([objective.to_signed_scores(record.metrics) for record in front], float)
    points = np.nan_to_num(points, neginf=0.0)
    points /= np.ptp(points, axis=0).clip(1e-12)
    indices = list(dict.fromkeys(points.argmax(0).tolist()))
    distances = np.linalg.norm(points[:, None] - points[indices], axis=2).min(1)
    while len(indices) < len(front):
        distances[indices] = -1.0
        indices.append(index := int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[index], axis=1))
    return [front[index] for index in indices]


def _dominates(first: Sequence[float], second: Sequence[float]) -> bool:
    return first != second and all(a >= b for a, b in zip(first, second, strict=True))
