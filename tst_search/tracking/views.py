"""Saved views of the experiment's page. MLflow's default hides child runs and metric columns."""

import json
from typing import Any

from tst_search.evaluation.objective import Objective

TRIALS_VIEW, _LIVE_VIEW, _PARETO_VIEW = "trials", "live", "pareto"
VIEW_TAG_PREFIX = "mlflow.sharedViewState."
_PARAMS = ("loss_order", "period", "classifiers", "discriminator", "seed")
# By section. MLflow would choose bar charts while a curve has one point, and sort the sections.
_LINE_CHARTS = {
    "train": (
        *("loss_rec", "loss_bt", "loss_class"),
        *("gradient_norm", "learning_rate", "sentences_per_second"),
    ),
    "epoch": ("sta", "self_bleu"),
    "entry": ("rec", "bt", "class"),
}


def get_view_query(*, is_running: bool) -> str:
    """Return the URL query of the live charts if a search `is_running`, else of the trial table."""
    view = f"{_LIVE_VIEW}&compareRunsMode=CHART" if is_running else TRIALS_VIEW
    return f"viewStateShareKey={view}&workflowType=machine_learning"


def get_experiment_tags(objective: Objective, *, is_merged: bool = False) -> dict[str, str]:
    """Return the tags that save the views for `objective`.

    With `is_merged`, the experiment holds several searches, and a column names each run's.
    """
    metrics = dict.fromkeys([*objective.objectives, "sta", "self_bleu", "ppl"])
    tags = ["search"] * is_merged + ["pareto"] * objective.has_several
    table = {
        "searchFilter": "tags.state = 'complete'",
        "orderByKey": f"metrics.`{objective.objective}`",
        "orderByAsc": objective.signs[0] < 0,
        "selectedColumns": [f"metrics.`{key}`" for key in metrics]
        + [f"params.`{key}`" for key in _PARAMS]
        + [f"tags.`{key}`" for key in tags],
    }
    views: dict[str, dict[str, Any]] = {TRIALS_VIEW: table}
    views[_LIVE_VIEW] = table | {
        "searchFilter": "tags.state != 'failed'",
        # `running` sorts first. Sorting by start time would fold the trials into their parent.
        "orderByKey": "tags.`state`",
        "orderByAsc": False,
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "isReordered": False}
            for name in _LINE_CHARTS
        ],
        "compareRunCharts": [
            _build_line_chart(section, f"{section}/{name}")
            for section, names in _LINE_CHARTS.items()
            for name in names
        ],
    }
    if objective.has_several:
        views[_PARETO_VIEW] = table | {"searchFilter": "tags.pareto = 'true'"}
    view_tags = {VIEW_TAG_PREFIX + name: json.dumps(view) for name, view in views.items()}
    return view_tags | {"mlflow.experimentKind": "custom_model_development"}


def _build_line_chart(section: str, key: str) -> dict[str, Any]:
    chart = {"uuid": key, "type": "LINE", "metricKey": key, "metricSectionId": section}
    return chart | {"isGenerated": True, "xAxisKey": "step", "lineSmoothness": 0}
