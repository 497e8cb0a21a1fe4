"""Searches on several Ray nodes. All are on loopback, and each worker has a cache of its own."""

import os
import pty
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ray import cluster_utils
from ray.autoscaler._private.util import prepare_config, validate_config

import tst_search
from benchmarks.recorded import YELP, RecordedGrid
from benchmarks.slots import replay
from process_utils import COMMAND, find_free_port, wait_until
from search_assertions import SmallSearch
from tst_search import UserError
from tst_search.distributed.cluster import AutoscalerLimits, Cluster
from tst_search.distributed.ray_runtime import connect_to_cluster, restrict_to_loopback
from tst_search.distributed.resources import ResourceRequest
from tst_search.space import load_space

ROOT = Path(__file__).parents[2]
CLUSTER_FILES = [ROOT / "cluster.yaml", *ROOT.glob("examples/*cluster*.yaml")]


@pytest.fixture
def ray_cluster():
    """A head that runs no trials."""
    with ExitStack() as stack:
        stack.enter_context(restrict_to_loopback())
        cluster = cluster_utils.Cluster(shutdown_at_exit=False)
        stack.callback(cluster.shutdown)
        health_checks = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}
        cluster.add_node(num_cpus=0, node_ip_address="127.0.0.1", _system_config=health_checks)
        yield cluster


def add_worker(cluster, cache, **resources):
    with patch.dict(os.environ, TST_SEARCH_CACHE=str(cache), PYTHONPATH=str(ROOT)):
        return cluster.add_node(node_ip_address="127.0.0.1", memory=8e9, **resources)


def test_search_survives_lost_workers_and_terminal_hangup(
    ray_cluster, fast_settings, small_corpus_directory, cache, tmp_path, monkeypatch
):
    small_search = SmallSearch(tmp_path / "space.yaml", fast_settings, small_corpus_directory)
    # The rounding of a sentence's NLL depends on its batch, so share only the perplexity cache.
    (cache / "fluency").mkdir(exist_ok=True)
    for name in ("first", "second", "third"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "fluency").symlink_to(cache / "fluency")
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/own_parts.py").write_text("from tst_search.trainables.editor import Editor")
    (tmp_path / "lab/own_model.py").write_text("from own_parts import Editor as Mine")
    monkeypatch.syspath_prepend(tmp_path / "lab")
    output_directory, (master_fd, slave_fd) = tmp_path / "out", pty.openpty()
    command = [
        *COMMAND,
        "run",
        small_search.path,
        "--out",
        output_directory,
        "--address",
        ray_cluster.address,
    ]
    command += ["--set", "generator=own_model:Mine", "--set", "gpus=0", "--trials", "3"]
    process = psutil.Popen(
        command, cwd=tmp_path / "lab", stdout=subprocess.DEVNULL, stderr=slave_fd
    )
    try:
        os.close(slave_fd)
        output = b""
        while b"Waiting for nodes" not in output:
            output += os.read(master_fd, 4096)
        os.close(master_fd)
        process.send_signal(signal.SIGHUP)

        def list_checkpoints():
            return set(output_directory.glob("checkpoints/0/*.safetensors"))

        for name in ("first", "second"):  # as many as would fail a trial that crashed
            old_checkpoints, worker = list_checkpoints(), add_worker(ray_cluster, tmp_path / name)
            wait_until(lambda: list_checkpoints() - old_checkpoints)  # noqa: B023
            ray_cluster.remove_node(worker, allow_graceful=False)
        add_worker(ray_cluster, tmp_path / "third", num_cpus=2)
        assert process.wait(600) == 0
    finally:
        if process.poll() is None:
            process.kill()
    assert small_search.assert_complete(output_directory, trial_count=3)[0]["epochs_reused"] >= 2
    training_nodes = [
        name for name in ("first", "second", "third") if (tmp_path / name / "classifiers").exists()
    ]
    assert training_nodes == ["first"]
    received_files = {path.name for path in tmp_path.glob("third/parcels/*/*")}
    assert {"own_model.py", "own_parts.py", "model.safetensors"} <= received_files


def test_trials_share_logical_gpus_and_oversized_request_is_rejected(ray_cluster, tmp_path):
    add_worker(ray_cluster, tmp_path, num_cpus=4)
    gpu_node = add_worker(ray_cluster, tmp_path, num_cpus=6, num_gpus=2)
    grid = RecordedGrid(YELP, "gm4_h4")
    with connect_to_cluster(ray_cluster.address):
        assert Cluster(grid.space, AutoscalerLimits()).get_concurrency() == (
            2,
            2,
        )  # a whole GPU unless told
        space = load_space(YELP, {"gpus": 0.5, "trials": 4, "seeds": 1, "baseline": "none"})
        pool = Cluster(space, AutoscalerLimits())
        assert pool.get_concurrency() == (4, 4)
        epoch_logs = replay(grid, space, pool, scale=0.2)
        autoscaler_limits = AutoscalerLimits([({"CPU": 16, "GPU": 4}, 5)], max_workers=3)
        assert Cluster(space, autoscaler_limits).get_concurrency() == (4, 24)
        assert Cluster(
            load_space(YELP, {"concurrent_trials": 3}), autoscaler_limits
        ).get_concurrency() == (
            2,
            3,
        )
        with pytest.raises(
            UserError, match=r"takes 7 CPU, 1 GPU and 1.6 GB.*6 CPU, 2 GPU and 8 GB"
        ):
            tst_search.run(YELP, data="demo", out=tmp_path / "out", overrides={"cpus": 7})
    assert not (tmp_path / "out").exists()
    trials_by_gpu = Counter(
        (n, *g) for _, n, *g in {(n["trial"], n["node"], *n["gpus"]) for n in epoch_logs}
    )
    assert {(node, int(gpu)): count for (node, gpu), count in trials_by_gpu.items()} == {
        (gpu_node.node_id, 0): 2,
        (gpu_node.node_id, 1): 2,
    }


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "ray://127.0.0.1:{}", "head"])
def test_invalid_address_is_rejected(address, tmp_path):
    with pytest.raises(UserError, match="--address"):
        tst_search.run("demo", out=tmp_path, address=address.format(find_free_port()))


@given(st.integers(1, 8), st.floats(0.05, 1), st.integers(0, 64), st.integers(0, 8))
def test_slots_fit_their_node(cpus, gpu_fraction, node_cpus, node_gpus):
    slots = ResourceRequest(cpus, gpu_fraction).count_slots({"CPU": node_cpus, "GPU": node_gpus})
    slots_per_gpu = -(-slots // max(1, node_gpus))
    assert slots * cpus <= node_cpus and slots_per_gpu * gpu_fraction <= 1 + 1e-6
    assert bool(slots) == (cpus <= node_cpus and node_gpus > 0)


@pytest.mark.parametrize("path", CLUSTER_FILES, ids=lambda path: path.name)
def test_cluster_file_passes_ray_validation_and_exposes_no_port(path):
    config = prepare_config(yaml.safe_load(path.read_text()))
    validate_config(config)
    commands = str([config[key] for key in config if key.endswith("_commands")])
    assert config["auth_mode"] == "token" and "--constraint constraints.txt" in commands
    assert "0.0.0.0" not in commands and "ray-wheels" not in commands
    assert "security_group" not in config["provider"]
    package_paths = {"tst_search", "trainables", "search_spaces"}
    build_files = {"README.md", "constraints.txt", "pyproject.toml"}
    assert {*config["file_mounts"].values()} == package_paths | build_files


def test_cluster_files_share_their_commands_and_scale_from_zero():
    aws, lab = (yaml.safe_load(path.read_text()) for path in CLUSTER_FILES)
    lab["head_start_ray_commands"][1] = lab["head_start_ray_commands"][1].partition("; ")[2]
    shared_keys = [key for key in lab if key not in ("cluster_name", "provider", "auth")]
    assert [lab[key] for key in shared_keys] == [aws[key] for key in shared_keys]
    config = prepare_config(aws)
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    config["available_node_types"]["gpu"]["resources"] = {"CPU": 8, "GPU": 1}  # as `ray up` does
    assert (
        AutoscalerLimits.from_config(config).get_max_slots(ResourceRequest(cpus=1, gpus=0.5)) == 16
    )
    assert AutoscalerLimits.from_config(prepare_config(lab)) == AutoscalerLimits(
        static_node_count=3
    )
