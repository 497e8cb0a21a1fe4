"""Searches that use a real S3-compatible server and a real MLflow server, both on loopback."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import fs

import tst_search
from process_utils import COMMAND, find_free_port, get_mlflow_runs, wait_until
from tst_search import UserError
from tst_search.errors import StorageOutageError, StorageUnavailableError
from tst_search.results.model_store import ModelStore
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.backends import LocalStorage, ObjectStorage, open_storage


def is_responding(url):
    with suppress(OSError), build_opener(ProxyHandler({})).open(url):
        return True
    return False


@contextmanager
def run_process(command, **options):
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    """A running server. After `stop()`, `start()` serves the same data on the same port."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on the PATH")
    data_directory, port = tmp_path_factory.mktemp("s3"), find_free_port()
    command = [
        "weed",
        "server",
        f"-dir={data_directory}",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
    ]
    command += ["-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"]
    command += [f"-{part}.port={find_free_port()}" for part in ("master", "volume", "filer")]
    command += [
        f"-{part}.port.grpc={find_free_port()}" for part in ("master", "volume", "filer", "s3")
    ]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
            patch.setenv(name, "test")  # the server reads them too

        def start():
            stack.enter_context(run_process(command, cwd=data_directory))
            wait_until(lambda: is_responding(f"http://127.0.0.1:{port}/status"), 60)

        start()
        yield types.SimpleNamespace(start=start, stop=stack.close)


@pytest.fixture(scope="module")
def bucket(s3_server):
    fs.FileSystem.from_uri("s3://runs?allow_bucket_creation=true")[0].create_dir("runs")
    return "s3://runs"


def test_search_survives_an_s3_outage(bucket, s3_server, small_search):
    outage_seconds = float(os.environ.get("TST_SEARCH_TEST_OUTAGE_SECONDS", 10))  # Arrow retries 6
    out = f"{bucket}/outage"
    with run_process([*COMMAND, "run", small_search.path, "--out", out, "--trials", "3"]) as search:
        wait_until(lambda: open_storage(out).list_files("checkpoints"))
        s3_server.stop()
        time.sleep(outage_seconds)
        is_running = search.poll() is None
        s3_server.start()
        assert is_running and search.wait(600) == 0
    small_search.assert_complete(out, trial_count=3)


def test_exactly_one_concurrent_writer_swaps_the_lease(bucket):
    storages = [open_storage(f"{bucket}/my #1 swap") for _ in range(6)]
    assert not any(storage.compare_and_swap(".lease", b"other", b"new") for storage in storages)
    barrier = threading.Barrier(len(storages))

    def swap(storage, expected, content):
        barrier.wait()
        return storage.compare_and_swap(".lease", expected, content)

    expected = b""
    for round_index in range(5):
        contents = [f"{round_index} {index}".encode() for index in range(len(storages))]
        with ThreadPoolExecutor(len(storages)) as executor:
            outcomes = [*executor.map(swap, storages, [expected] * len(storages), contents)]
        expected = storages[0].read(".lease")
        assert outcomes == [content == expected for content in contents]


def test_sigint_at_seeded_times_leaves_no_empty_or_partial_object(bucket):
    storage, rng = open_storage(f"{bucket}/seeded"), random.Random(17)
    contents = [b"small", rng.randbytes(11_000_000)]  # the second is a multipart upload
    storage.write("file", contents[0])
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for _ in range(25):
            arguments = threading.main_thread().ident, signal.SIGINT
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(rng.uniform(0.005, 0.2), signal.pthread_kill, arguments).start()
                for content in itertools.islice(itertools.cycle(contents), 10_000):
                    storage.write("file", content)
            assert storage.read("file") in contents
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def test_wrong_credentials_are_not_retried(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageUnavailableError) as exception_info:
        ObjectStorage(f"{bucket}/denied", is_verified=True).write("file", b"content")
    assert not isinstance(exception_info.value, StorageOutageError)


def test_search_on_s3_resumes_on_a_new_driver_after_an_mlflow_outage(
    bucket, small_search, tmp_path, monkeypatch
):
    out, port = f"{bucket}/my #1 100%25", find_free_port()
    tracking_uri, storage = f"http://127.0.0.1:{port}", open_storage(out)
    server = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    server += ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--workers", "1"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")

    def start_driver(name, trials):
        command = [*COMMAND, "run", small_search.path, "--out", out, "--trials", str(trials)]
        return run_process(command, env=os.environ | {"TST_SEARCH_CACHE": str(tmp_path / name)})

    def get_logged_runs():
        with suppress(AttributeError, ValueError):
            return get_mlflow_runs(tracking_uri)[2]

    with run_process(server, cwd=tmp_path) as first_server:
        wait_until(lambda: is_responding(f"{tracking_uri}/health"))
        with start_driver("first", 6):
            wait_until(lambda: storage.list_files("checkpoints"))
            with pytest.raises(UserError, match="in use"), RunDirectory(out).lock():
                pass
            wait_until(get_logged_runs)
            for process in [first_server, *first_server.children(recursive=True)]:
                process.kill()
            record_count = len(storage.list_files("trials"))
            wait_until(lambda: len(storage.list_files("trials")) > record_count)
    assert len(storage.list_files("trials")) < 6
    with start_driver("second", 6) as search, run_process(server, cwd=tmp_path):
        assert search.wait(600) == 0
        [study_path] = tmp_path.glob("second/searches/*/*/optuna.db")
        small_search.assert_complete(
            out, tracking_uri=tracking_uri, study_uri=f"sqlite:///{study_path}"
        )
    trained_models = {path.name.partition("-")[0] for path in tmp_path.glob("second/classifiers/*")}
    assert not trained_models & {"judge", "cnn"} and not storage.exists(".lease")


def test_train_writes_to_s3_and_replaces_no_other_model(bucket, small_search):
    trained = tst_search.train(small_search.path, out=f"{bucket}/one/")
    assert trained.output_directory == f"{bucket}/one"
    assert {
        name.partition("/")[0] for name in open_storage(trained.output_directory).list_files("")
    } == {
        "best",
        "evidence.json",
    }
    lines = ["The food was AWFUL!", ""]
    for location in (trained.output_directory, f"{trained.output_directory}/best"):
        assert [*tst_search.transfer(location, lines, to="positive")][1:] == [""]
    assert tst_search.report(trained.output_directory) == f"{bucket}/one/report.html"
    with pytest.raises(UserError, match="s3://runs/one/best holds another model"):
        tst_search.train(small_search.path, out=trained.output_directory, seed=1)


@settings(max_examples=6)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=4), st.uuids())
def test_changing_the_best_trial_loses_no_model(bucket, tmp_path_factory, winners, name):
    for storage in (
        open_storage(f"{bucket}/{name}"),
        LocalStorage(tmp_path_factory.mktemp("models")),
    ):
        for trial in range(3):
            storage.write(f"models/{trial}/model.safetensors", bytes([trial]))
            storage.write(f"models/{trial}/model.json", b'{"format": 1, "trial": %d}' % trial)
        for winner in winners:
            ModelStore(storage).set_best(winner)
            assert storage.read("best/model.safetensors") == bytes([winner])
        assert ModelStore(storage).list_trials() == {0, 1, 2} and len(storage.list_files("")) == 6


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_an_upload_leaves_a_complete_file(bucket, signal_number):
    storage = open_storage(f"{bucket}/interrupted")
    storage.write("results.json", b"old")
    filesystem = storage._filesystem

    def open_and_send_signal(*arguments):
        stream = filesystem.open_output_stream(*arguments)
        signal.pthread_kill(threading.main_thread().ident, signal_number)
        return stream

    storage._filesystem = types.SimpleNamespace(open_output_stream=open_and_send_signal)
    previous_handler = signal.signal(signal_number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            storage.write("results.json", b"new")
    finally:
        signal.signal(signal_number, previous_handler)
    storage._filesystem = filesystem
    assert storage.read("results.json") in (b"old", b"new")


@pytest.mark.parametrize(
    ("out", "cause"),
    [("ftp://runs/a", "ftp:// is unknown"), ("s3://key:se/cret@runs/a", "credentials")],
)
def test_invalid_uri_is_rejected(out, cause):
    with pytest.raises(UserError, match=cause) as exception_info:
        tst_search.run("demo", out=out)
    assert "cret" not in str(exception_info.value).lower().replace("aws_secret", "")
