"""Text for loss schedules, settings and metrics in the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from tst_search.console import format_count
from tst_search.results.records import get_loss_entries
from tst_search.training.loss_schedule import TOGETHER

METRIC_DESCRIPTIONS = {
    "sta": "the percentage of rewrites that the style classifier assigns to the target style",
    "self_bleu": "BLEU against the sources",
    "bleu_h": "BLEU against the first reference",
    "bleu_h4": "BLEU against all the references",
    "ppl": "perplexity; lower is more fluent",
    "g2": "the geometric mean of sta and self_bleu",
    "g2_h4": "the geometric mean of sta and bleu_h4",
    "gm4": "the geometric mean of sta, self_bleu and 1 / ppl",
    "gm4_h4": "the geometric mean of sta, bleu_h4 and 1 / ppl",
    "length_ratio": "the ratio of rewrite length to source length",
    "copy_rate": "the percentage of rewrites that equal their source",
    "meaning": "the cosine similarity of the source and rewrite embeddings",
    "sta_second": "style accuracy according to a second, independent classifier",
    "joint": "the percentage of rewrites that are acceptable in style, meaning and fluency",
    "chrf": "the character n-gram F-score against all references",
    "bleu_cased": "case-sensitive BLEU of the raw text against all references",
}
CUSTOM_METRIC_DESCRIPTION = "a custom metric"
_LOSS_NAMES = {"rec": "reconstruction", "bt": "back-translation", "class": "style classification"}


def describe_schedule(config: Mapping[str, Any]) -> str:
    """Describe when each loss of `config` enters training, and name its critics."""
    stages = [
        (format_list([_LOSS_NAMES.get(loss, loss) for loss in losses]), entry)
        for entry, losses in get_loss_entries(config).items()
    ]
    initial_losses = "every loss" if config["loss_order"] == TOGETHER else stages[0][0]
    later_stages = [f"{names} after {format_count(entry, 'epoch')}" for names, entry in stages[1:]]
    text = f"It trains on {initial_losses} from the start"
    if later_stages:
        text += f", then adds {format_list(later_stages)}"
    critics = [
        f"{article} {config[key].replace('+', ' and ')} {noun}"
        for key, article, noun in [
            ("classifiers", "the", "classifiers" if "+" in config["classifiers"] else "classifier"),
            ("discriminator", "a", "discriminator"),
        ]
        if config[key] != "none"
    ]
    return f"{text}. Style is supervised by {format_list(critics)}." if critics else f"{text}."


def format_setting(value: object) -> str:
    """Format the setting `value`. A float has three significant digits."""
    return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def format_list(items: Sequence[str]) -> str:
    """Join `items` as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_label(name: str, *, is_eligible: bool) -> str:
    """Return `name`, with the suffix `(ineligible)` unless `is_eligible`."""
    return name if is_eligible else f"{name} (ineligible)"
