"""One trial, epoch by epoch: validation, early stopping and selection of the best epoch."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tst_search.corpus.raw_text import get_raw_text, normalize_retaining_raw
from tst_search.evaluation.copy_rule import check_beats_sources, score_sources, transfers_style
from tst_search.evaluation.jackknife import compute_jackknife
from tst_search.modeling.generator import Generator, rewrite_split
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.state import Tensors, add_prefix, select_prefix
from tst_search.training.step_monitor import StepMonitor, StepReport
from tst_search.training.trainer import Trainer
from tst_search.training.trial_result import EpochResult, Sample, TrialResult

_SAMPLES_PER_DIRECTION = 10


@dataclass(frozen=True)
class _BestEpoch:
    epoch: int
    outputs: list[list[str]]
    weights: Tensors


class TrialRunner:
    """Trains `config` with `seed`. Call `train_epoch` until `is_done`, and then `finish`."""

    def __init__(self, config: Config, seed: int, context: TrainingContext) -> None:
        self.config, self.seed, self.context = config, seed, context
        self.trainer = Trainer(config, seed, context)
        self.epochs: list[EpochResult] = []
        self._best: _BestEpoch | None = None
        self.metric = context.objective.get_epoch_metric(config.trainer.epoch_metric)
        # If so, epochs are validated on `draft`, and only the best one is decoded in full.
        self.uses_drafts = bool(config.model.rewriting_only())

    @property
    def generator(self) -> Generator:
        """The generator in training. After `finish`, it has the best epoch's weights."""
        return self.trainer.generator

    @property
    def outputs(self) -> list[list[str]]:
        """The best epoch's rewrites of the selection split, by direction."""
        assert self._best, "no epoch has trained on every loss"
        return self._best.outputs

    @property
    def is_done(self) -> bool:
        """Whether training has reached its last epoch or stopped early."""
        return self.config.trainer.should_stop(
            len(self.epochs), self._best.epoch if self._best else None
        )

    @cached_property
    def _source_metrics(self) -> dict[str, float]:
        return score_sources(self.context.evaluator, self.context.objective)

    def train_epoch(self, on_report: Callable[[StepReport], None] | None = None) -> EpochResult:
        """Train and validate one epoch, and return its result. Raises as `Trainer.train` does.

        `on_report` is called every few seconds during training, and after the epoch's last step.
        """
        settings, epoch_number, context = self.config.trainer, len(self.epochs) + 1, self.context
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        steps = range(self.trainer.steps_taken, self.trainer.steps_taken + settings.steps_per_epoch)
        device = self.trainer.device_config.device
        monitor = StepMonitor(on_report, device, steps) if on_report else None
        losses = self.trainer.train(len(steps), monitor)
        training_end_time = time.monotonic()

        # An epoch before the last loss's entry cannot be selected as the best.
        has_all_losses, objective = epoch_number >= settings.first_full_epoch, context.objective
        outputs = self._rewrite_selection_split(draft=self.uses_drafts)
        needs_perplexity = has_all_losses and objective.needs_perplexity(self.metric)
        scores = context.evaluator.score(
            outputs, objective.select_on, with_perplexity=needs_perplexity
        )
        epoch = EpochResult(
            number=epoch_number,
            steps=self.trainer.steps_taken,
            losses=losses,
            metrics=scores.metrics(),
            eligible=scores.eligible,
            transfers_style=transfers_style(scores.metrics(), self._source_metrics),
            training_seconds=training_end_time - start_time,
            scoring_seconds=time.monotonic() - training_end_time,
            cpu_seconds=time.process_time() - start_cpu_time,
        )
        self.epochs.append(epoch)
        best = self._best and self.epochs[self._best.epoch - 1]
        if has_all_losses and (
            not best
            or epoch.get_sort_key(objective, self.metric)
            > best.get_sort_key(objective, self.metric)
        ):
            weights = {
                name: tensor.to("cpu", copy=True)
                for name, tensor in self.trainer.model_state.get_changed_tensors().items()
            }
            self._best = _BestEpoch(epoch_number, outputs, weights)
        return epoch

    def finish(self) -> TrialResult:
        """Restore the best epoch's weights, and return the result with all of its metrics."""
        best, device_description = self._best, self.trainer.description
        if best is None:
            return TrialResult(epochs=self.epochs, out_of_time=True, hardware=device_description)
        self.trainer.model_state.load(best.weights)
        corpus, objective = self.context.corpus, self.context.objective
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        if self.uses_drafts:
            best = self._best = replace(best, outputs=self._rewrite_selection_split(draft=False))
        scores = self.context.evaluator.score(best.outputs, objective.select_on)
        metrics = scores.metrics()
        violation = objective.find_violated_constraint(metrics) or check_beats_sources(
            metrics, self._source_metrics, objective
        )
        jackknife = compute_jackknife(
            self.context.evaluator, best.outputs, objective.select_on, scores, objective.objective
        )
        epoch = self.epochs[best.epoch - 1]
        self.epochs[best.epoch - 1] = replace(
            epoch,
            metrics=epoch.metrics if self.uses_drafts else metrics,
            scoring_seconds=epoch.scoring_seconds + time.monotonic() - start_time,
            cpu_seconds=epoch.cpu_seconds + time.process_time() - start_cpu_time,
        )
        return TrialResult(
            epochs=self.epochs,
            best_epoch=best.epoch,
            scores=scores,
            unmet=violation,
            jackknife=jackknife,
            samples=[
                Sample(style=corpus.styles[direction.target], source=source, rewrite=rewrite)
                for direction, lines in zip(
                    corpus.get_directions(objective.select_on), best.outputs, strict=True
                )
                for source, rewrite in zip(
                    direction.sentences, lines[:_SAMPLES_PER_DIRECTION], strict=False
                )
            ],
            out_of_time=not self.is_done,
            hardware=device_description,
        )

    def _rewrite_selection_split(self, *, draft: bool) -> list[list[str]]:
        context = self.context
        split = context.objective.select_on
        return rewrite_split(
            self.generator, context.corpus, split, context.device_config, draft=draft
        )

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        """Return the tensors and the JSON history from which `load_state` resumes exactly."""
        best, tensors = self._best, self.trainer.get_state()
        if best and best.epoch < len(self.epochs):
            tensors |= add_prefix("best", best.weights)
        return tensors, {
            "epochs": [epoch.to_json() for epoch in self.epochs],
            "best": best and [best.epoch, [[*map(get_raw_text, lines)] for lines in best.outputs]],
        }

    def load_state(self, tensors: Tensors, history: dict[str, Any]) -> None:
        """Restore `tensors` and `history`, from `get_state`, and mark the epochs as reused."""
        self.trainer.load_state(tensors)
        self.epochs = [
            replace(EpochResult.from_json(epoch), reused=True, cpu_seconds=0.0)
            for epoch in history["epochs"]
        ]
        if history["best"]:
            epoch, raw_outputs = history["best"]
            outputs = [[*map(normalize_retaining_raw, lines)] for lines in raw_outputs]
            weights = select_prefix("best", tensors) or select_prefix("generator", tensors)
            self._best = _BestEpoch(epoch, outputs, weights)
