"""`ui` serves MLflow's pages only to a client that has the printed token."""

import os
import re
import socket
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests

import tst_search
from process_utils import COMMAND, find_free_port, list_surviving_processes, wait_until
from release_fixtures import copy_fixture

EXPERIMENT_PATH = "/api/2.0/mlflow/experiments/get?experiment_id=1"


def create_session():
    session = requests.Session()
    session.trust_env = False  # no proxy
    return session


def test_ui_requires_its_token_and_keeps_it_private(tmp_path):
    directory, port = copy_fixture("searches/interrupted", tmp_path / "search"), find_free_port()
    browser, browser_arguments = tmp_path / "browser", tmp_path / "browser-arguments"
    browser.write_text(f'#!/bin/sh\nprintf %s "$*" > "{browser_arguments}"\n')
    browser.chmod(0o755)
    script = f"import tst_search; tst_search.ui({str(directory)!r}, port={port})"
    process = psutil.Popen(
        [sys.executable, "-c", script],
        env=os.environ | {"BROWSER": str(browser), "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        line = next(line for line in process.stderr if "MLflow is at" in line)
        url, token = re.search(r"(http\S+token=([\w-]{32,})\S+)", line).groups()
        assert urlsplit(url).fragment.startswith("/experiments/1/runs?")
        origin, anonymous = f"http://127.0.0.1:{port}", create_session()
        for path in ("/", "/?token=wrong", "/?token=é", "/?token=", EXPERIMENT_PATH):
            assert anonymous.get(origin + path).status_code == 403
        deletion = {"url": f"{origin}/api/2.0/mlflow/experiments/delete"}
        deletion["json"] = {"experiment_id": "1"}
        assert anonymous.post(**deletion).status_code == 403

        session = create_session()
        page = session.get(url)
        assert page.ok and "<html" in page.text and token not in page.url
        other_origin = {"Origin": f"http://127.0.0.1:{port + 1}"}
        assert session.post(**deletion, headers=other_origin).status_code == 403
        experiment = session.get(origin + EXPERIMENT_PATH).json()["experiment"]
        assert (experiment["name"], experiment["lifecycle_stage"]) == ("tst-search", "active")
        bearer = {"Authorization": f"Bearer {token}"}
        assert anonymous.get(origin + EXPERIMENT_PATH, headers=bearer).ok
        assert session.get(f"{origin}/ajax-api/3.0/mlflow/assistant/config").status_code == 404

        wait_until(lambda: browser_arguments.exists() and browser_arguments.read_text())
        redirect_page = Path.from_uri(browser_arguments.read_text())
        assert stat.S_IMODE(redirect_page.parent.stat().st_mode) == 0o700
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert [path for path in files if token.encode() in path.read_bytes()] == [redirect_page]
        wait_until(lambda: len(process.children(recursive=True)) == 1)  # the browser has exited
        processes = [process, *process.children()]
        for member in processes:
            assert token not in str([member.cmdline(), member.environ()])
            assert {connection.laddr.ip for connection in member.net_connections()} == {"127.0.0.1"}
    finally:
        process.kill()
        process.stderr.close()
    assert not list_surviving_processes(processes)


def test_ui_refuses_a_port_that_is_in_use(tmp_path):
    directory = copy_fixture("searches/interrupted", tmp_path / "search")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(tst_search.UserError, match=f"Port {port} is in use"):
            tst_search.ui(directory, port=port)


@contextmanager
def serve_ui(*arguments):
    """Run the command. Yield its origin, a session that has opened its URL, and that response."""
    port = find_free_port()
    command = [*COMMAND, "ui", *arguments, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if " is at " in line)
            session = create_session()
            yield f"http://127.0.0.1:{port}", session, session.get(re.search(r"http\S+", line)[0])
        finally:
            process.terminate()


def test_several_searches_are_one_read_only_experiment(tmp_path):
    directories = [copy_fixture("searches/interrupted", tmp_path / name) for name in ("a", "b")]
    with serve_ui(*directories, directories[0]) as (origin, session, page):
        assert "setInterval" in page.text
        api = f"{origin}/api/2.0/mlflow"
        query = {"experiment_ids": ["1"], "filter": "tags.trial = '1'"}
        runs = [
            run["info"] for run in session.post(f"{api}/runs/search", json=query).json()["runs"]
        ]
        assert sorted(run["run_name"][:4] for run in runs) == ["a: 1", "b: 1"]
        for run in runs:
            artifact = {"run_uuid": run["run_id"], "path": "samples.json"}
            assert session.get(f"{origin}/get-artifact", params=artifact).json()["data"]
        note = {"run_id": runs[0]["run_id"], "key": "note", "value": "it would be lost"}
        assert "readonly" in session.post(f"{api}/runs/set-tag", json=note).text


def test_optuna_dashboard_shows_the_study_behind_the_token(tmp_path):
    directory = copy_fixture("searches/interrupted", tmp_path / "search")
    with serve_ui(directory, "--optuna") as (origin, session, page):
        assert "Optuna Dashboard" in page.text and page.url == f"{origin}/dashboard/studies/1"
        trials = session.get(f"{origin}/api/studies/1").json()["trials"]
        assert [trial["state"] for trial in trials[:2]] == ["Complete"] * 2 and trials[0]["params"]
        for path in ("/", "/dashboard", "/api/studies/1"):
            assert create_session().get(origin + path).status_code == 403
    other = copy_fixture("searches/interrupted", tmp_path / "other")
    with pytest.raises(tst_search.UserError, match="--optuna shows one search"):
        tst_search.ui(directory, other, optuna=True)
