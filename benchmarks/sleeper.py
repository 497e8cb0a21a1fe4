"""A stub trainable that replays recorded learning curves and sleeps. It imports no torch."""

import json
import time
from pathlib import Path
from typing import Any

import ray
from ray import tune

from tst_search.search.trial_protocol import (
    SPEC_KEY,
    EpochsCompleted,
    TrialFinished,
    TrialStarted,
    to_tune_result,
)
from tst_search.training.trial_result import TrialResult


class Sleeper(tune.Trainable):
    """Logs each epoch as a JSON line in `log_directory`, in one file per actor."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        results_by_config: dict[str, list[TrialResult]],
        scale: float,
        log_directory: Path,
    ) -> None:
        self._results_by_config, self._scale = results_by_config, scale
        self._log_file = (log_directory / self.trial_id).open("w", buffering=1)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._spec = spec = new_config[SPEC_KEY]
        self._result = self._results_by_config[spec.name][spec.trial % 2]
        self._epoch = -1
        return True

    def step(self) -> dict[str, Any]:
        self._epoch += 1
        node, epochs = ray.get_runtime_context().get_node_id(), self._result.epochs
        if not self._epoch:
            return to_tune_result(TrialStarted(node))
        epoch, start_time = epochs[self._epoch - 1], time.time()
        seconds = self._scale * epoch.seconds
        time.sleep(seconds)
        epoch_log = {
            "start_time": start_time,
            "seconds": seconds,
            "node": node,
            "gpus": ray.get_gpu_ids(),
        }
        print(json.dumps(epoch_log | {"trial": self._spec.trial}), file=self._log_file)
        if self._epoch == len(epochs):
            return to_tune_result(TrialFinished(self._result))
        total_seconds = self._epoch * epoch.training_seconds
        return to_tune_result(
            EpochsCompleted(epochs=[epoch], hardware="none", seconds=total_seconds)
        )
