"""`transfer` with every generator, in a subprocess, and as a served MLflow model."""

import ast
import json
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pandas as pd
import psutil
import pytest
from typer.testing import CliRunner

from small_models import GENERATORS
from stored_models import LINES, STORED_SEARCH, copy_with_description, train_and_export
from tst_search import UserError
from tst_search.cli.main import app
from tst_search.device import count_usable_cores
from tst_search.modeling.generator import BUNDLED_GENERATORS
from tst_search.modeling.serialization import read_model
from tst_search.serving.rewriter import Rewriter, transfer

TRANSFER_SCRIPT = """
import sys
from tst_search.serving.stream import transfer_file
transfer_file(sys.argv[1], to="positive", rerank=False)
assert not {"ray", "mlflow", "optuna"} & sys.modules.keys()
"""
COPIED_CODE_SCRIPT = """
import sys
code_directory, line, *model_directories = sys.argv[1:]
sys.path.insert(0, code_directory)
from tst_search.serving.pyfunc import Rewriter
for directory in model_directories:
    print(Rewriter(directory, device="cpu").transfer(line, to="positive"))
modules = [module for name, module in sys.modules.items() if name.startswith("tst_search")]
assert not [module for module in modules if not module.__file__.startswith(code_directory)]
"""


@pytest.fixture(scope="module")
def model_directories(context, tmp_path_factory):
    return {
        name: train_and_export(tmp_path_factory.mktemp("model"), context, name)
        for name in GENERATORS
    }


@pytest.fixture(scope="module")
def editor(model_directories):
    return model_directories["editor"]


@pytest.fixture(scope="module")
def pyfunc_model(editor, tmp_path_factory):
    from tst_search.serving.pyfunc import save_pyfunc

    model_directory = tmp_path_factory.mktemp("pyfunc") / "model"
    save_pyfunc(editor / "best", model_directory)
    return model_directory


@pytest.mark.parametrize("generator", GENERATORS)
def test_every_generator_rewrites_lines_independently(generator, model_directories, small_corpus):
    rewriter, lines = (
        Rewriter(model_directories[generator], trust_code=True),
        LINES + small_corpus.test[0][:20],
    )
    rewrites = rewriter.rewrite(lines, 1)
    assert rewrites == [rewriter.transfer(line, to="positive") for line in lines] != lines
    assert (rewrites[1], rewrites[3]) == ("", " \t") and rewrites[2].startswith("  ")
    assert "😡" in rewrites[2] and "https://a.org/B?c=1" in rewrites[2]
    assert not any(mark in line for line in rewrites for mark in ("<", "_num_"))


def test_pipe_is_processed_by_line_and_broken_pipe_exits_silently(editor):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", TRANSFER_SCRIPT, editor], bufsize=0, **pipes
    ) as child:
        for line in LINES:
            rewrite = transfer(editor, line, to="positive", rerank=False)
            child.stdin.write(f"{line}\n".encode())
            assert child.stdout.readline().decode() == f"{rewrite}\n"
        child.stdout.close()
        child.stdin.write(b"The pipe is closed.\n")
        assert (child.wait(30), child.stderr.read()) == (0, b"")


def test_large_input_uses_workers_that_exit_with_their_parent(editor, small_corpus, tmp_path):
    lines = small_corpus.train[0]
    (tmp_path / "in.txt").write_text("".join(f"{line}\n" for line in lines) * 50)
    command, env = (
        [sys.executable, "-c", TRANSFER_SCRIPT, editor],
        os.environ | {"OMP_NUM_THREADS": "2"},
    )
    with (
        (tmp_path / "in.txt").open() as source,
        subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, env=env) as child,
    ):
        rewrites = [line.decode()[:-1] for line in islice(child.stdout, 2 * len(lines))]
        workers = psutil.Process(child.pid).children()
        child.kill()
        child.communicate(timeout=20)  # the pipe closes only after every worker has exited
    assert rewrites == 2 * list(transfer(editor, lines, to="positive", rerank=False))
    assert len(workers) == (2 if sys.platform == "linux" and count_usable_cores() > 1 else 0)


def test_pyfunc_code_contains_every_subpackage_that_it_imports(pyfunc_model):
    package = pyfunc_model / "code" / "tst_search"
    # Serving imports neither the lazy public names, the command line nor the Tune trainable.
    entry_points = ("__init__.py", "__main__.py", "trainables/tune_trainable.py")
    paths = set(package.rglob("*.py")) - {package / name for name in entry_points}
    imported = {
        node.module.split(".")[1]
        for path in paths
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tst_search.")
    }
    assert "modeling" in imported and imported <= {path.stem for path in package.iterdir()}


def test_pyfunc_code_runs_every_bundled_generator(pyfunc_model, model_directories, tmp_path):
    directories = [model_directories[name] for name in BUNDLED_GENERATORS]
    arguments = [pyfunc_model / "code", LINES[0], *directories]
    output = subprocess.check_output(
        [sys.executable, "-c", COPIED_CODE_SCRIPT, *arguments], cwd=tmp_path, text=True
    )
    expected = [transfer(path, LINES[0], to="positive", device="cpu") for path in directories]
    assert output.splitlines() == expected


def test_served_model_matches_transfer(pyfunc_model, editor, tmp_path):
    assert not [*pyfunc_model.rglob("*.pkl"), *pyfunc_model.rglob("test.*")]
    assert "tst" not in (pyfunc_model / "requirements.txt").read_text()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def request_predictions(rows, **params):
        body = json.dumps({"dataframe_records": rows, "params": params}).encode()
        url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        with build_opener(ProxyHandler({})).open(
            Request(url, body, headers), timeout=60
        ) as response:
            return json.load(response)["predictions"]

    serve = ["models", "serve", "--env-manager", "local", "-h", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *serve, "-m", pyfunc_model],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},
        start_new_session=True,
    )
    try:
        deadline = time.monotonic() + 120
        while server.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        served = request_predictions([{"text": line, "to": "positive"} for line in LINES])
        assert served == list(transfer(editor, LINES, to="positive")) != LINES
        arguments = ["transfer", str(editor), "--to", "positive"]
        assert served == CliRunner().invoke(app, arguments, "\n".join(LINES)).stdout.splitlines()

        greedy_rewriter = Rewriter(editor, rerank=False)
        rows = [{"text": text, "to": to} for text in LINES for to in greedy_rewriter.styles]
        assert request_predictions(rows, rerank=False) == [
            greedy_rewriter.transfer(r["text"], to=r["to"]) for r in rows
        ]
        with pytest.raises(HTTPError, match="400") as error_info:
            request_predictions([{"text": "Bad.", "to": "happy"}])
        assert "no style 'happy'" in error_info.value.read().decode()
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def test_custom_generator_is_imported_only_with_trust_code(tmp_path, monkeypatch):
    from tst_search.serving.pyfunc import save_pyfunc  # noqa: I001 (it disables MLflow's telemetry)
    from mlflow.pyfunc import load_model

    (tmp_path / "custom_editor.py").write_text("from tst_search.trainables.editor import Editor")
    monkeypatch.syspath_prepend(tmp_path)
    generator = {"generator": "custom_editor:Editor"}
    model = copy_with_description(
        STORED_SEARCH,
        tmp_path / "best",
        lambda description: description["config"].update(generator),
    )
    arguments = ["transfer", str(model), "--to", "positive"]
    for load in (
        lambda: Rewriter(model),
        lambda: transfer(model, LINES[0], to="positive"),
        lambda: save_pyfunc(model, tmp_path / "served"),
        lambda: CliRunner().invoke(app, arguments, catch_exceptions=False),
    ):
        with pytest.raises(UserError, match=r"'custom_editor:Editor'.*--trust-code"):
            load()
    assert "custom_editor" not in sys.modules

    expected = transfer(STORED_SEARCH, LINES[0], to="positive")
    assert transfer(model, LINES[0], to="positive", trust_code=True) == expected
    assert CliRunner().invoke(app, [*arguments, "--trust-code"], LINES[0]).stdout == f"{expected}\n"
    save_pyfunc(model, tmp_path / "served", trust_code=True)
    monkeypatch.setattr(sys, "path", [*sys.path])  # load_model prepends the model's code
    rows = pd.DataFrame({"text": [LINES[0]], "to": ["positive"]})
    assert load_model(tmp_path / "served").predict(rows) == [expected]
    with pytest.raises(UserError, match="--trust-code"):
        load_model(tmp_path / "served", model_config={"trust_code": False})


def test_stored_bert_config_cannot_select_code_or_a_download(
    model_directories, tmp_path, monkeypatch
):
    monkeypatch.delattr("tst_search.modeling.pretrained.locate")
    overrides = {"attn_implementation": "eager", "auto_map": {"AutoModel": "custom_code.Model"}}
    directory = copy_with_description(
        model_directories["bert"], tmp_path / "a", lambda s: s["blueprint"].update(overrides)
    )
    bert_config = read_model(directory).encoder.config
    assert bert_config._attn_implementation == "sdpa" and not hasattr(bert_config, "auto_map")
    with pytest.raises(UserError, match=r"model\.json \(TypeError"):
        read_model(
            copy_with_description(
                model_directories["bert"], tmp_path / "b", lambda s: s.update(blueprint=None)
            )
        )
