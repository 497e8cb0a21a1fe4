"""evidence.json: the winner's holdout outputs and scores, so that a report needs no evaluator."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from tst_search.corpus.corpus import Split
from tst_search.errors import DamagedFileError, UserError
from tst_search.evaluation.auxiliary_metrics import AuxiliaryEvaluator
from tst_search.evaluation.baselines import Baselines, compute_baselines
from tst_search.evaluation.evaluator import Evaluator, Outputs
from tst_search.evaluation.objective import Objective, OptimizationDirection
from tst_search.evaluation.reference_metrics import add_reference_metrics
from tst_search.evaluation.scores import ExtendedScores, is_custom_metric
from tst_search.evaluation.semantic_similarity import MINILM
from tst_search.evaluation.sentence_scores import SentenceScores
from tst_search.hashing import compute_hash
from tst_search.storage.backends import Storage
from tst_search.storage.json_fields import get_field

log = logging.getLogger(__name__)

FILE_NAME = "evidence.json"
FORMAT = 1
# The keys of `scores` apart from `own`. The file omits the metrics that derive from these.
_SCORE_KEYS = (
    *("sta", "self_bleu", "bleu_h", "bleu_h4", "ppl", "length_ratio", "copy_rate"),
    *("reason", "signature", "sta_second", "meaning", "joint"),
    *("least_meaning", "most_ppl", "meaning_model"),
    *("chrf", "bleu_cased", "joint_signature"),  # absent where they are undefined
)


@dataclass(frozen=True, kw_only=True)
class HoldoutPredictions:
    """The outputs of a model on the holdout split, with corpus-level and sentence-level scores."""

    trial: int | None  # None for `train`
    corpus: str
    objective: str
    direction: OptimizationDirection
    split: Split
    fingerprint: str  # a hash of the trial, evaluator, objective, similarity model and outputs
    scores: ExtendedScores
    rewrites: list[SentenceScores]
    baselines: Baselines | None = None  # None in a file from an earlier release

    def to_json(self) -> dict[str, Any]:
        """Return the content of evidence.json."""
        scores = self.scores.to_json()
        custom_metrics = {key: value for key, value in scores.items() if is_custom_metric(key)}
        return {
            "format": FORMAT,
            "trial": self.trial,
            "corpus": self.corpus,
            "objective": self.objective,
            "direction": self.direction,
            "split": self.split,
            "basis": self.fingerprint,
            "scores": {key: scores[key] for key in _SCORE_KEYS if key in scores}
            | {"own": custom_metrics},
            "rewrites": [_encode_sentence(rewrite) for rewrite in self.rewrites],
            **(self.baselines.to_json() if self.baselines else {"baselines": None}),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Parse `stored`. Raise `KeyError`, `TypeError` or `ValueError` if it is damaged."""
        rewrites = get_field(stored, "rewrites", list[dict[str, Any]])
        return cls(
            trial=get_field(stored, "trial", int | None),
            corpus=get_field(stored, "corpus", str),
            objective=get_field(stored, "objective", str),
            direction=get_field(stored, "direction", str),
            split=get_field(stored, "split", str),
            fingerprint=get_field(stored, "basis", str),
            scores=ExtendedScores.from_json(get_field(stored, "scores", dict)),
            rewrites=[_decode_sentence(rewrite) for rewrite in rewrites],
            baselines=Baselines.from_json(stored),
        )


def save_holdout_predictions(
    storage: Storage,
    evaluator: Evaluator,
    objective: Objective,
    outputs: Outputs,
    *,
    trial: int | None,
    meaning_model: str | None = MINILM,
) -> ExtendedScores:
    """Score `outputs` with all metrics and write evidence.json, unless that file is up to date.

    Args:
        storage: The output directory.
        evaluator: The evaluator of the search.
        objective: The objective, which determines the holdout split and the custom metrics.
        outputs: The winner's rewrites of the holdout split, by direction.
        trial: The winner's trial ID, or None for `train`.
        meaning_model: The semantic similarity model, or None for none. If it cannot be loaded,
            the other metrics are stored with a warning, and the next call retries.

    Returns:
        The corpus-level scores of `outputs`.
    """
    split = objective.holdout_split
    fingerprint = compute_hash(
        trial, evaluator.signature, objective.to_dict(), meaning_model, outputs
    )
    with suppress(UserError):
        stored = read_holdout_predictions(storage)
        is_complete = stored and (stored.scores.meaning is not None or not meaning_model)
        if stored and is_complete and stored.fingerprint == fingerprint:
            if stored.baselines is None:
                baselines = compute_baselines(evaluator, objective)
                _write_predictions(storage, replace(stored, baselines=baselines))
            return stored.scores
    try:
        scorer = evaluator.make_acceptability_scorer(meaning_model) if meaning_model else None
    except UserError as error:
        log.warning("Meaning kept is not measured; the same command again retries. %s", error)
        scorer = None
    auxiliary_evaluator = AuxiliaryEvaluator(evaluator, meaning_model or "none", scorer)
    directions = evaluator.corpus.get_directions(split)
    scores = add_reference_metrics(evaluator.score(outputs, split), outputs, directions)
    rewrites = auxiliary_evaluator.score_sentences(outputs, split)
    predictions = HoldoutPredictions(
        trial=trial,
        corpus=evaluator.corpus.name,
        objective=objective.objective,
        direction=objective.direction,
        split=split,
        fingerprint=fingerprint,
        scores=auxiliary_evaluator.extend_scores(scores, rewrites),
        rewrites=rewrites,
        baselines=compute_baselines(evaluator, objective),
    )
    _write_predictions(storage, predictions)
    return predictions.scores


def read_holdout_predictions(storage: Storage) -> HoldoutPredictions | None:
    """Return the evidence.json in `storage`, or None if there is none.

    Raises:
        UserError: The file is damaged, lacks a required key, or has a newer format.
    """
    if not storage.exists(FILE_NAME):
        return None
    stored = storage.read_json(FILE_NAME, FORMAT)
    try:
        return HoldoutPredictions.from_json(stored)
    except KeyError, TypeError, ValueError:
        raise DamagedFileError(f"{storage.format_path(FILE_NAME)} is damaged.") from None


def _write_predictions(storage: Storage, predictions: HoldoutPredictions) -> None:
    storage.write(FILE_NAME, json.dumps(predictions.to_json()).encode())


def _encode_sentence(scores: SentenceScores) -> dict[str, Any]:
    return {
        "source": scores.source,
        "text": scores.text,
        "references": scores.references,
        "style": scores.style,
        "styled": scores.styled,
        "styled_second": scores.styled_second,
        "meaning": scores.meaning,
        "nll": scores.nll,
        "pieces": scores.pieces,
        "bleu": scores.bleu,
        **({} if scores.acceptable is None else {"acceptable": scores.acceptable}),
    }


def _decode_sentence(stored: object) -> SentenceScores:
    return SentenceScores(
        source=get_field(stored, "source", str),
        text=get_field(stored, "text", str),
        references=get_field(stored, "references", list),
        style=get_field(stored, "style", str),
        styled=get_field(stored, "styled", bool),
        styled_second=get_field(stored, "styled_second", bool),
        meaning=get_field(stored, "meaning", float | None),
        nll=get_field(stored, "nll", float),
        pieces=get_field(stored, "pieces", int),
        bleu=get_field(stored, "bleu", dict),
        acceptable=get_field(stored, "acceptable", bool, None),
    )
