"""Count the operator calls of a generator step at the papers' sizes, on the CUDA branch.

python -m benchmarks.operator_calls [style_transformer] [bert] [--data DIRECTORY]

It runs on a CPU, with tensors that report being on CUDA. The count depends on the depth and the
sentence length, and not on the width or the batch size, so those two are reduced.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.training import generate_synthetic_corpus, save_random_bert
from tst_search.corpus import load_corpus
from tst_search.device import DeviceConfig
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.trainer import Trainer

STEP_COUNT = 10


class OperatorCounter(TorchDispatchMode):
    """Counts ATen calls by operator, views included, in the forward and the backward pass."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[Any] = Counter()

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.counts[function] += 1
        return function(*args, **(kwargs or {}))


def is_view(operator: Any) -> bool:
    """Return whether `operator` only changes a tensor's metadata, and so launches no kernel."""
    return bool(operator.is_view) or operator is torch.ops.aten._unsafe_view.default


@contextmanager
def emulate_cuda_branches() -> Iterator[None]:
    """Make CPU tensors take the code's `is_cuda` branches."""
    with patch.object(torch.Tensor, "is_cuda", True), patch.object(torch.Tensor, "is_cpu", False):
        yield


def count_operator_calls(settings: dict[str, Any], context: TrainingContext) -> Counter[Any]:
    """Return the calls of `STEP_COUNT` eager steps, with the discriminator's, by operator."""
    with emulate_cuda_branches(), patch.dict(os.environ, TST_SEARCH_CUDA_GRAPHS="0"):
        trainer = Trainer(Config.from_dict(settings), 0, context)
        trainer.train(trainer.settings.n_f)  # allocates the optimizers' state
        with OperatorCounter() as counter:
            trainer.train(STEP_COUNT)
    return counter.counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("generators", nargs="*", default=["style_transformer", "bert"])
    parser.add_argument("--data", help="a corpus with two styles; by default, random words")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--top", type=int, default=0, help="list this many of the operators")
    arguments = parser.parse_args()
    corpus = load_corpus(arguments.data) if arguments.data else generate_synthetic_corpus()
    context = TrainingContext(corpus, EvaluatorConfig(), DeviceConfig.detect(gpu=False))
    for name in arguments.generators:
        with tempfile.TemporaryDirectory() as temp_directory:
            settings: dict[str, Any] = {"generator": name, "loss_order": "together"}
            settings |= {
                "max_words": 15,
                "precision": arguments.precision,
                "min_count": 2000,
                "batch_size": 2,
            }
            if name == "bert":
                save_random_bert(Path(temp_directory), corpus, hidden_size=24, intermediate_size=24)
                settings |= {"pretrained": temp_directory, "classifiers": "cnn"}
            else:
                settings |= {"classifiers": "none", "discriminator": "multiclass"}
                settings |= {"width": 32, "discriminator_width": 32}
            counts = count_operator_calls(settings, context)
        view_count = sum(count for operator, count in counts.items() if is_view(operator))
        totals = {"calls_per_step": counts.total() - view_count, "views_per_step": view_count}
        print(json.dumps({"generator": name} | {k: n // STEP_COUNT for k, n in totals.items()}))
        for operator, count in counts.most_common(arguments.top):
            print(f"{count / STEP_COUNT:8.0f} {operator}")


if __name__ == "__main__":
    main()
