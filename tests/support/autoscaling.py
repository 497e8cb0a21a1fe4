"""cluster.yaml's node types under autoscaler v2, on Ray's fake multi-node provider.

It must run under `ISOLATED`, with HOME set to a temporary directory. The GPUs are logical.
"""

import json
import os
import subprocess
from pathlib import Path

import ray
import yaml
from ray import cluster_utils
from ray.autoscaler._private.fake_multi_node import node_provider as fake
from ray.autoscaler.node_launch_exception import NodeLaunchException

ROOT = Path(__file__).resolve().parents[2]
ADDRESS = "127.0.0.1:6379"
CAPACITY_MARKER = Path("~/has-capacity").expanduser()


class SpotProvider(fake.FakeMultiNodeProvider):
    """Fails as Ray's AWS provider does without spot capacity, until the marker file exists."""

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        if not CAPACITY_MARKER.exists():
            raise NodeLaunchException("InsufficientInstanceCapacity", "No capacity.", None)
        resources = {key: value for key, value in resources.items() if key != "memory"}  # rejected
        super().create_node_with_resources_and_labels(node_config, tags, count, resources, labels)


def write_cluster_config():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    head, gpu = (config["available_node_types"][name] for name in ("head", "gpu"))
    gpu["resources"] = {"CPU": 1, "GPU": 1, "memory": 8 * 10**9, "object_store_memory": 10**8}
    config |= {
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "file_mounts": {},
        "cluster_synced_files": [],
        "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
        "available_node_types": {fake.FAKE_HEAD_NODE_TYPE: head | {"max_workers": 0}, "gpu": gpu},
        "provider": {
            "type": "external",
            "module": "autoscaling.SpotProvider",
            "gcs_address": ADDRESS,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
    }
    del config["auth_mode"]
    path = Path("~/ray_bootstrap_config.yaml").expanduser()
    path.write_text(json.dumps(config))
    return path


def check_launch_failure_stops_the_search():
    from process_utils import COMMAND

    command = [*COMMAND, "run", "demo", "--out", Path.home() / "out", "--address", ADDRESS]
    for assignment in ("node_timeout=30s", "language_model=ngram", "meaning_model=none"):
        command += ["--set", assignment]
    process = subprocess.run(command, capture_output=True, text=True, timeout=400)
    print(process.stderr)
    progress, _, error = process.stderr.partition("Error: ")
    assert process.returncode == 2 and "Traceback" not in process.stderr
    assert progress.count("InsufficientInstanceCapacity") == 1
    assert "billed until you run `ray down`" in progress
    for expected in ("30s (node_timeout)", "InsufficientInstanceCapacity", "on-demand"):
        assert expected in error


def check_workers_scale_from_zero_and_back():
    from benchmarks.recorded import YELP, RecordedGrid
    from benchmarks.slots import replay
    from process_utils import wait_until
    from tst_search import load_corpus
    from tst_search.distributed.pools import open_resource_pool
    from tst_search.space import load_space

    overrides = {"trials": 8, "seeds": 1, "baseline": "none", "pruner": "none"}
    space = load_space(YELP, overrides | {"node_timeout": "4m"})
    with open_resource_pool(space, load_corpus("demo"), ADDRESS) as pool:
        assert pool.request.gpus == 1 and pool.get_concurrency() == (0, 2)
        CAPACITY_MARKER.touch()
        epoch_logs = replay(RecordedGrid(YELP, "gm4_h4"), space, pool, scale=0.2)
        assert len({log["trial"] for log in epoch_logs}) == 8
        assert len({log["node"] for log in epoch_logs}) >= 2
        assert all(log["gpus"] for log in epoch_logs)
        wait_until(lambda: "GPU" not in ray.cluster_resources())


def main():
    from tst_search.distributed.ray_runtime import restrict_to_loopback

    assert os.getpid() == 1
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ.update(
        AUTOSCALER_UPDATE_INTERVAL_S="1",
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=fake.FAKE_HEAD_NODE_ID,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=fake.FAKE_HEAD_NODE_ID,
    )
    with restrict_to_loopback():
        cluster_utils.Cluster().add_node(
            num_cpus=0,
            node_ip_address="127.0.0.1",
            gcs_server_port=6379,
            autoscaling_config=str(write_cluster_config()),
        )
        check_launch_failure_stops_the_search()
        check_workers_scale_from_zero_and_back()
    print("Passed.")


if __name__ == "__main__":
    main()
