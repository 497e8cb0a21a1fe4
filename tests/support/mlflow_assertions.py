"""The assertion that a search's MLflow runs agree with its records."""

from process_utils import get_mlflow_runs

STATUSES = {
    "complete": "FINISHED",
    "ineligible": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
}


def read_curve(client, run, key):
    """Return the values of the metric `key` by step, and assert that no step is there twice."""
    history = client.get_metric_history(run.info.run_id, key)
    curve = {point.step: point.value for point in sorted(history, key=lambda point: point.step)}
    assert len(curve) == len(history), f"{key} of {run.info.run_name} repeats a step"
    return curve


def assert_runs_match_records(uri, records):
    client, _, children = get_mlflow_runs(uri)
    assert sorted(children) == sorted(record.trial for record in records)
    for record in records:
        run = children[record.trial]
        assert (run.info.status, run.data.tags["state"]) == (STATUSES[record.state], record.state)
        assert run.data.tags["configuration"] == record.key
        assert run.data.params["seed"] == str(record.seed)
        curves = {key: read_curve(client, run, key) for key in run.data.metrics}
        expected_curves = {}
        for epoch in record.result.epochs:
            for prefix, values in (("loss", epoch.losses), ("epoch", epoch.metrics)):
                for name, value in values.items():
                    expected_curves.setdefault(f"{prefix}/{name}", {})[epoch.number] = value
        assert {k: v for k, v in curves.items() if k.startswith(("loss/", "epoch/"))} == (
            expected_curves
        )
        if record.state == "complete":
            assert run.data.metrics.items() >= record.metrics.items()
