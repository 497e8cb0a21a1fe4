"""A real `ray up` of examples/lab-cluster.yaml, on test hosts inside this machine.

python tests/support/ray_up.py

It needs root, iproute2, sshd and rsync. A client, a head and two workers are test hosts.
Their `pip install` finds this environment's libraries installed, and builds only the project.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from namespace_hosts import ISOLATED, Host, create_network, log_progress
from process_utils import wait_until

ROOT = Path(__file__).resolve().parents[2]
CLUSTER_FILE = "examples/lab-cluster.yaml"
MODEL = "distilbert/distilgpt2"


def run_scenario(client, head, workers, model):
    checkout = client.home / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "runs", "__pycache__"))
    (checkout / "credentials.txt").touch()
    shutil.copy(client.root / "key", client.home / ".ssh/lab-cluster")
    config = yaml.safe_load((checkout / CLUSTER_FILE).read_text())
    config["provider"] |= {"head_ip": head.address, "worker_ips": [w.address for w in workers]}
    config["auth"]["ssh_user"] = "root"
    (checkout / CLUSTER_FILE).write_text(yaml.safe_dump(config))
    shutil.copytree(model, head.home / ".cache/huggingface/hub" / model.name, symlinks=True)

    client.run(f"ray up --yes {CLUSTER_FILE}")
    wait_until(lambda: all(worker.has_process("raylet") for worker in workers))
    assert not [*head.root.parent.glob("*/home/*/tst-search/credentials.txt")]
    search = "tst-search run demo --out runs/demo --trials {}"
    session = client.start(f'ray exec {CLUSTER_FILE} "{search.format(8)} --address auto"')
    output_directory = head.home / "runs/demo"

    def read_results():
        path = output_directory / "results.json"
        return json.loads(path.read_text()) if path.exists() else {"trials": [], "best": None}

    def have_both_workers_run():
        assert session.poll() is None, "the search has ended"
        return {trial["node"] for trial in read_results()["trials"]} == {w.address for w in workers}

    wait_until(have_both_workers_run)
    log_progress(
        "Both workers have run trials. Closing the SSH connection, and killing a worker mid-trial."
    )
    for process in client.list_processes():
        with suppress(psutil.NoSuchProcess):
            if process.name() == "ssh":
                process.kill()
    wait_until(
        lambda: (
            len({p.parent for p in output_directory.glob("checkpoints/[0-9]*/*.safetensors")}) == 2
        )
    )
    workers[0].kill()
    wait_until(lambda: read_results()["best"]["holdout"] and not head.has_process("tst-search"))
    trials = read_results()["trials"]
    assert len(trials) == 8 and "failed" not in {trial["state"] for trial in trials}
    last_record = max(
        (json.loads(p.read_text()) for p in output_directory.glob("trials/*")),
        key=lambda r: r["elapsed"],
    )
    assert last_record["outcome"]["node"] == workers[1].address
    assert any(t["epochs_reused"] and t["node"] == workers[1].address for t in trials)
    assert (
        len([*head.root.parent.glob("*/home/*/.cache/tst-search/classifiers/judge*tensors")]) == 1
    )

    client.run(f'ray exec {CLUSTER_FILE} "ray job submit -- {search.format(9)}"')
    client.run(f"ray rsync-down {CLUSTER_FILE} runs/ runs/")
    client.run(f"ray down --yes {CLUSTER_FILE}")
    wait_until(lambda: not head.has_process("raylet"))
    downloaded_results = json.loads((checkout / "runs/demo/results.json").read_text())
    assert (
        downloaded_results["trials"][:8] == trials
        and downloaded_results["trials"][8]["node"] == workers[1].address
    )
    assert (checkout / "runs/demo/best/model.safetensors").exists()
    holdout_score = downloaded_results["best"]["holdout"]["gm4_h4"]
    log_progress(f"Passed. The winner's holdout gm4_h4 is {holdout_score:.3f}.")


def run_in_namespaces(temp_directory, model):
    create_network(temp_directory)
    client, head = Host(temp_directory, "client", 1), Host(temp_directory, "head", 10)
    one_slot = """RAY_OVERRIDE_RESOURCES='{"CPU": 1}'"""
    workers = [Host(temp_directory, f"worker{i}", 10 + i, one_slot) for i in (1, 2)]
    try:
        run_scenario(client, head, workers, model)
    except BaseException:
        for log in [*head.root.glob("tmp/ray/session_2*/logs/monitor.[le]*"), client.root / "log"]:
            print(f"--- {log.name}\n{log.read_text()[-5000:]}")
        raise


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_in_namespaces(*map(Path, sys.argv[1:]))
    else:
        from tst_search.modeling import pretrained

        model = pretrained.locate(MODEL).parents[1]
        with tempfile.TemporaryDirectory() as temp_directory:
            sys.exit(
                subprocess.run(
                    [*ISOLATED, sys.executable, __file__, temp_directory, model]
                ).returncode
            )
