"""MLflow's copy of a stored search, on real SQLite stores. No test here starts Ray."""

import json
import logging
import os
import shutil
import socket
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tst_search
from process_utils import get_mlflow_runs, wait_until
from release_fixtures import SEARCH_SPACE, copy_fixture
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.sqlite_files import format_sqlite_uri
from tst_search.tracking.environment import redact_credentials
from tst_search.tracking.experiments import get_experiment_name
from tst_search.tracking.mlflow_logger import MlflowLogger


@pytest.fixture
def search_directory(tmp_path, caplog):
    """A search with the trials 0 and 1. The test fails if MLflow is left out of date."""
    yield copy_fixture("searches/interrupted", tmp_path / "search")
    messages = [record.getMessage() for record in caplog.get_records("call")]
    assert [message for message in messages if "could not be brought" in message] == []


def sync_search(directory, **options):
    run_directory = RunDirectory(directory)
    with closing(MlflowLogger(run_directory, **options)) as mlflow_logger:
        mlflow_logger.sync(run_directory.read(), "KILLED")


def read_runs(directory):
    return get_mlflow_runs(format_sqlite_uri(directory / "mlflow.db"))


def read_artifact(run, name):
    return (Path.from_uri(run.info.artifact_uri) / name).read_text()


@pytest.mark.parametrize("retained_fraction", [0, 0.00001, 0.5])
def test_truncated_database_is_rebuilt(retained_fraction, search_directory):
    sync_search(search_directory)
    database = search_directory / "mlflow.db"
    content = database.read_bytes()
    database.write_bytes(truncated := content[: int(retained_fraction * len(content))])
    sync_search(search_directory)
    _, parent, children = read_runs(search_directory)
    assert sorted(children) == [0, 1] and "->" in read_artifact(children[1], "samples.txt")
    assert parent.info.status == "KILLED"
    backups = [path.read_bytes() for path in search_directory.glob("*.bak")]
    assert backups == ([truncated] if truncated else [])


def test_directory_that_is_replaced_in_one_process_gets_a_new_database(search_directory):
    sync_search(search_directory)
    shutil.rmtree(search_directory)
    sync_search(copy_fixture("searches/interrupted", search_directory))
    assert sorted(read_runs(search_directory)[2]) == [0, 1]


def test_moved_search_keeps_what_the_user_added(search_directory, tmp_path):
    sync_search(search_directory)
    client, parent, children = read_runs(search_directory)
    run_id = children[1].info.run_id
    client.set_tag(run_id, "mlflow.note.content", "my note")
    client.update_run(run_id, name="my name")
    client.log_text(run_id, "my text", "notes/mine.txt")
    for step in range(3):
        client.log_metric(run_id, "rating", step / 2, step=step)
    experiment_id = client.create_experiment("mine", (tmp_path / "outside").as_uri())
    tags = {"mlflow.parentRunId": parent.info.run_id}
    user_run = client.create_run(experiment_id, tags=tags, run_name="my run")
    client.log_param(user_run.info.run_id, "annotator", "model")
    client.set_terminated(user_run.info.run_id, "FAILED")

    directory = search_directory
    for name in ("moved #1 100%", "moved again"):
        directory = directory.rename(tmp_path / name)
        sync_search(directory)
        client, parent, children = read_runs(directory)
        run = children[1]
        assert sorted(children) == [0, 1] and run.data.metrics["gm4_h4"] > 0
        assert Path.from_uri(run.info.artifact_uri).is_relative_to(directory)
        assert read_artifact(run, "notes/mine.txt") == "my text"
        assert (run.info.run_name, run.data.tags["mlflow.note.content"]) == ("my name", "my note")
        history = client.get_metric_history(run.info.run_id, "rating")
        assert sorted(metric.value for metric in history) == [0, 0.5, 1]
        [copied] = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
        assert (copied.info.status, copied.data.params) == ("FAILED", {"annotator": "model"})
        assert copied.data.tags["previous_artifact_uri"] == user_run.info.artifact_uri
        for child in (run, copied):
            assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert len([*(directory / "mlartifacts").iterdir()]) == 3
    assert not search_directory.exists() and len([*directory.glob("*.bak")]) == 2

    (link := tmp_path / "link").symlink_to(directory)
    sync_search(link)  # another path to the same directory is no move
    assert read_runs(directory)[1].info.run_id == parent.info.run_id


def test_shared_sqlite_store_keeps_artifacts_beside_it(search_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team/mlflow.db")
    sync_search(search_directory)
    _, parent, children = read_runs(tmp_path / "team")
    for run in (parent, *children.values()):
        assert Path.from_uri(run.info.artifact_uri).is_relative_to(tmp_path / "team/mlartifacts")
    assert not [*search_directory.glob("ml*")] and not (tmp_path / "mlruns").exists()

    # A copy of the directory with fewer trials does not delete the original's runs.
    copy = shutil.copytree(search_directory, tmp_path / "copy")
    (copy / "trials" / "0001.json").unlink()
    sync_search(copy)
    assert sorted(read_runs(tmp_path / "team")[2]) == [0, 1]


def test_corrupt_shared_store_is_named_and_not_replaced(tmp_path, caplog):
    (store := tmp_path / "team.db").write_text("not a database")
    directory = copy_fixture("searches/interrupted", tmp_path / "search")
    sync_search(directory, uri=format_sqlite_uri(store))
    assert f"{store} is corrupt" in caplog.text and store.read_text() == "not a database"


def test_deleted_experiment_is_restored(search_directory):
    run_directory = RunDirectory(search_directory)
    sync_search(search_directory)
    client, parent, _ = read_runs(search_directory)
    client.delete_experiment(parent.info.experiment_id)
    with closing(MlflowLogger(run_directory)) as mlflow_logger:
        mlflow_logger.sync(run_directory.read())
        wait_until(lambda: client.get_run(parent.info.run_id).info.status == "RUNNING")
        client.delete_experiment(parent.info.experiment_id)  # while the search is running
        mlflow_logger.sync(run_directory.read(), "KILLED")
    _, restored, children = read_runs(search_directory)
    assert (restored.info.run_id, restored.info.status) == (parent.info.run_id, "KILLED")
    assert sorted(children) == [0, 1]


def test_experiment_name_comes_from_the_environment(search_directory, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "my project")
    sync_search(search_directory)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    sync_search(search_directory)  # as `ui` does, in another shell
    client = MlflowClient(format_sqlite_uri(search_directory / "mlflow.db"))
    assert client.get_experiment_by_name("tst-search") is None
    assert len(client.search_runs([client.get_experiment_by_name("my project").experiment_id])) == 3


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_experiment_name_is_an_absolute_path(uri, monkeypatch):
    assert get_experiment_name(uri) == "/Shared/tst-search"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/styles")
    assert get_experiment_name(uri) == "/Users/me/styles"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "styles")
    with pytest.raises(tst_search.UserError, match="/Users/USER/styles"):
        get_experiment_name(uri)


@pytest.mark.parametrize("sync_while_deleted", [True, False])
def test_runs_follow_deleted_and_retrained_records(sync_while_deleted, search_directory):
    sync_search(search_directory)
    original = read_runs(search_directory)[2]
    path = search_directory / "trials" / "0001.json"
    record = json.loads(path.read_text())
    if sync_while_deleted:
        path.unlink()
        sync_search(search_directory)
        assert sorted(read_runs(search_directory)[2]) == [0]
    record["started"] += 60
    record["outcome"]["node"] = "retrained"
    path.write_text(json.dumps(record))
    sync_search(search_directory)
    children = read_runs(search_directory)[2]
    assert children[0].info.run_id == original[0].info.run_id
    assert children[1].data.tags["node"] == "retrained"


def test_unreachable_server_is_reported_without_its_password(tmp_path, caplog, capfd, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory = copy_fixture("searches/interrupted", tmp_path / "search")
    with socket.socket() as reserved:  # bound but not listening, so it refuses connections
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        sync_search(directory, uri=f"http://me:hunter%402@{address}")
    assert f"http://me:***@{address}" in caplog.text
    assert "hunter" not in caplog.text + "".join(capfd.readouterr())


@given(st.lists(st.text("XYZ789", min_size=1), min_size=1), st.sampled_from("/?#@:% $."))
def test_every_form_of_a_password_is_redacted(parts, delimiter):
    password = delimiter.join(parts)
    for uri in (f"http://me:{password}@host/a", f"postgresql://host/a?password={password}"):
        encoded_uri = uri.replace(password, quote(password, safe=""))
        message = f"request to {uri} failed: bad password '{password}'"
        for configured_uri in (uri, encoded_uri):
            redacted = redact_credentials(message, configured_uri)
            assert not set(redacted) & set("XYZ789") and "host/a" in redacted


def test_run_restores_the_environment_and_the_logger(tmp_path, monkeypatch, caplog):
    pytest.importorskip("kenlm")
    import mlflow  # noqa: F401  (importing it configures its logger)

    def get_state():
        logger = logging.getLogger("mlflow")
        variables = {name: value for name, value in os.environ.items() if "MLFLOW" in name}
        return variables, logger.level, [*logger.handlers], [*logger.filters]

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "77")
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    caplog.set_level(logging.INFO, "mlflow")
    directory = copy_fixture("searches/finished", tmp_path / "search")
    expected_state = get_state()
    tst_search.run(SEARCH_SPACE, out=directory, progress=False)
    assert get_state() == expected_state
    assert read_runs(directory)[1].info.status == "FINISHED"


def test_untrusted_search_is_logged_without_importing_its_generator(tmp_path, monkeypatch):
    directory = copy_fixture("searches/finished", tmp_path / "search")
    (tmp_path / "their_module.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    description = json.loads((path := directory / "best" / "model.json").read_text())
    description["config"]["generator"] = "their_module:Model"
    path.write_text(json.dumps(description))
    sync_search(directory, trust_code=False)
    client, parent, _ = read_runs(directory)
    artifacts = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert artifacts == {"report.html", "results.json"} and not (tmp_path / "imported").exists()
