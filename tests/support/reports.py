"""Simulated run directories to report on, and a parser for the report page."""

import base64
import csv
import io
from dataclasses import replace

import lxml.html

from simulation import PAPER_SPACE, simulate_search
from tst_search.evaluation.objective import Objective
from tst_search.reporting import report
from tst_search.results.holdout_predictions import save_holdout_predictions
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.atomic_io import encode_json
from tst_search.storage.backends import open_storage

STA_OBJECTIVE = Objective(objective="sta")
SCORE_BY_ORDER = {
    "rec-bt-class": 90.0,
    "bt-rec-class": 89.9,
    "class-rec-bt": 40.0,
    "together": 70.0,
}
SPACE = PAPER_SPACE | {
    "loss_order": list(SCORE_BY_ORDER),
    "period": [1, 3],
    "classifiers": ["cnn", "bert"],
}
SPACE |= {"epochs": 9, "trials": 24, "sampler": "grid"}


def compute_trial_score(trial):
    """Return a score with a large effect of the order, and small ones of period and classifiers."""
    config = trial.config
    seed_noise = 0.2 * (-1, 0, 1, -1, 1)[trial.seed % 5] + 0.01 * (config["classifiers"] == "cnn")
    return SCORE_BY_ORDER[config["loss_order"]] - 3 * (config["period"] == 3) + seed_noise


def simulate_records(overrides=None, objective=STA_OBJECTIVE, **options):
    return simulate_search(
        SPACE, overrides, objective=objective, **{"get_score": compute_trial_score} | options
    ).records


def write_search(
    path, records, *, objective=STA_OBJECTIVE, evaluator=None, outputs=None, **options
):
    """Write a search of `records`. It is finished if `outputs` has the holdout rewrites."""
    run_directory, storage = RunDirectory(path), open_storage(path)
    with run_directory.lock():
        signature = evaluator.signature if evaluator else "test-signature"
        run_directory.open(name="space", objective=objective, signature=signature, basis={})
        for record in records:
            run_directory.add_record(record)
    if leaders := RunDirectory(path).read().leaders:
        storage.write("best/model.json", encode_json({"format": 1, "trial": leaders[0].trial}))
    if outputs:
        save_holdout_predictions(
            storage, evaluator, objective, outputs, trial=leaders[0].trial, **options
        )
    return path


def replace_result(record, **fields):
    return replace(record, result=replace(record.result, **fields))


class ReportPage:
    def __init__(self, html):
        self.root = lxml.html.fromstring(html)

    @classmethod
    def from_runs(cls, *run_directories):
        return cls(report(*run_directories).read_bytes())

    def find_texts(self, xpath):
        return [" ".join(node.text_content().split()) for node in self.root.xpath(xpath)]

    @property
    def summary(self):
        return " ".join(self.find_texts("//div[@class='summary']"))

    @property
    def warnings(self):
        return " ".join(self.find_texts("//p[@class='warning']"))

    def get_section_text(self, name):
        return " ".join(self.find_texts(f"//section[@id='f1-{name}']"))

    def read_download(self, name):
        link = self.root.xpath(f"//a[@download='{name}']/@href")[0]
        return base64.b64decode(link.partition(",")[2]).decode()

    def read_csv_rows(self, name):
        return list(csv.DictReader(io.StringIO(self.read_download(name))))
