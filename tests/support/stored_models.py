"""Model directories and input lines for the tests of `transfer`."""

import json
import shutil
from pathlib import Path

from small_models import make_small_config
from tst_search.training.model_export import write_model
from tst_search.training.trial_runner import TrialRunner

STORED_SEARCH = Path(__file__).parents[1] / "fixtures" / "format-1"
LINES = [
    "The food was terrible.",
    "",
    "  My friend Zoë said the soup was AWFUL 😡  (see https://a.org/B?c=1). The bread was stale!",
    " \t",
    "We waited 45 minutes, and the waiter wasn't friendly.",
]


def train_and_export(directory, context, generator):
    """Train `generator` just enough to change words, and write it to `directory/best`."""
    values = {"steps_per_epoch": 100 if generator == "editor" else 4, "learning_rate": 8e-3}
    runner = TrialRunner(make_small_config(generator, loss_order="rec", **values), 0, context)
    runner.train_epoch()
    write_model(directory / "best", runner, metadata={}, trial=None)
    return directory


def copy_with_description(source, target, change):
    """Copy `source/best` to `target`, and apply the function `change` to its `model.json`."""
    shutil.copytree(source / "best", target)
    description = json.loads((target / "model.json").read_text())
    change(description)
    (target / "model.json").write_text(json.dumps(description))
    return target
