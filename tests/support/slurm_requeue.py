"""examples/slurm.sbatch on a real Slurm of two test hosts, through a time limit and a preemption.

python tests/support/slurm_requeue.py

It needs root, and Debian's iproute2, openssh-server, munge and slurm-wlm. `make test` omits it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from namespace_hosts import ISOLATED, Host, create_network, log_progress
from process_utils import wait_until

ROOT = Path(__file__).resolve().parents[2]
TRIAL_COUNT = 12
SPACE = {
    "data": "demo",
    "loss_order": ["rec-bt-class", "rec-class-bt", "together"],
    "learning_rate": {"low": 0.005, "high": 0.02},
    "language_model": "ngram",
    "meaning_model": None,
    "pruner": "none",
    "epochs": 4,
    "steps_per_epoch": 20,
    "batch_size": 16,
    "trials": TRIAL_COUNT,
}


def start_slurm(hosts, shared_directory):
    """Start munged and slurmd on each of `hosts`, and slurmctld on the first."""
    nodes = "".join(
        f"NodeName={host.name} NodeAddr={host.address} CPUs=1 RealMemory=8000\n" for host in hosts
    )
    (shared_directory / "slurm.conf").write_text(
        f"""ClusterName=test
        SlurmctldHost={hosts[0].name}({hosts[0].address})
        SlurmUser=root
        AuthInfo=socket=/run/munge.socket,cred_expire=10
        StateSaveLocation=/tmp/slurmctld
        SlurmdSpoolDir=/tmp/slurmd
        SlurmctldLogFile=/tmp/slurmctld.log
        SlurmdLogFile=/tmp/slurmd.log
        ProctrackType=proctrack/linuxproc
        SlurmdParameters=config_overrides
        MpiDefault=none
        MailProg=/bin/true
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        {nodes}
        PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
        PartitionName=urgent Nodes=ALL PriorityTier=2
        """
    )
    (shared_directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 needs systemd
    (shared_directory / "munge.key").write_bytes(os.urandom(128))
    for host in hosts:
        host.run(
            f"/usr/sbin/munged --force --key-file={shared_directory}/munge.key "
            "--socket=/run/munge.socket --pid-file=/run/munged.pid --log-file=/tmp/munged.log "
            "--seed-file=/run/munged.seed"
        )
    for host, daemon in [(hosts[0], "slurmctld"), *((host, "slurmd") for host in hosts)]:
        host.run(f"SLURM_CONF={shared_directory}/slurm.conf /usr/sbin/{daemon}")


def run_scenario(hosts, shared_directory):
    log_path, output_directory = shared_directory / "job.log", shared_directory / "out"
    log_path.touch()
    (shared_directory / "space.yaml").write_text(yaml.safe_dump(SPACE))
    shutil.copy(ROOT / "examples/slurm.sbatch", shared_directory)

    def run_slurm_command(command):
        prefix = f"cd {shared_directory} && export SLURM_CONF={shared_directory}/slurm.conf && "
        hosts[0].run(f"{prefix}PYTHONPATH={os.environ.get('PYTHONPATH', '')} {command}")

    def read_records():
        paths = sorted(output_directory.glob("trials/*.json"))
        return {path.name: json.loads(path.read_text()) for path in paths}

    def wait_for_new_record():
        record_count = len(read_records())
        wait_until(lambda: len(read_records()) > record_count)

    def wait_for_interruption(count):
        wait_until(lambda: log_path.read_text().count("The same command resumes.") == count)
        return read_records()

    other_raylets = [  # of other jobs: `ray stop` would end them
        host.start("cp /bin/sleep /tmp/raylet && exec /tmp/raylet 9999") for host in hosts
    ]
    run_slurm_command(
        f"sbatch --cpus-per-task=1 --mem=8000 --time=60 --signal=B:USR1@600 --output={log_path} "
        "slurm.sbatch space.yaml --out out"
    )
    wait_for_new_record()
    [gcs_server] = [p for p in hosts[0].list_processes() if p.name() == "gcs_server"]
    assert gcs_server.environ()["RAY_AUTH_MODE"] == "token"
    log_progress("Moving the time limit near.")
    run_slurm_command("scontrol update JobId=1 TimeLimit=10")
    first_records = wait_for_interruption(1)
    run_slurm_command("scontrol update JobId=1 TimeLimit=60")

    wait_for_new_record()
    log_progress("It has resumed. Preempting it.")
    run_slurm_command("sbatch --partition=urgent --nodes=2 --output=/dev/null --wrap=true")
    second_records = wait_for_interruption(2)
    assert len(first_records) < len(second_records) < TRIAL_COUNT

    wait_until(lambda: "Leaderboard" in log_path.read_text(), 900)
    run_slurm_command("bash -c 'while squeue | grep -q normal; do sleep 1; done'")
    run_slurm_command("scontrol show job 1 > job.txt")
    job_fields = (shared_directory / "job.txt").read_text().split()
    assert {"JobState=COMPLETED", "Restarts=2", "ExitCode=0:0"} <= {*job_fields}, job_fields
    assert read_records().items() >= second_records.items() >= first_records.items()
    trials = json.loads((output_directory / "results.json").read_text())["trials"]
    assert "failed" not in {trial["state"] for trial in trials}
    assert {trial["node"] for trial in trials} == {host.address for host in hosts}
    time.sleep(10)  # a worker exits once it notices that its raylet has
    for host in hosts:
        processes = [p for p in host.list_processes() if p.name().startswith(("ray", "gcs", "py"))]
        assert not processes, processes
    assert all(process.poll() is None for process in other_raylets)
    log_progress(f"Passed, with {len(trials)} trials.")


def run_in_namespaces(temp_directory):
    create_network(temp_directory)
    hosts = [Host(temp_directory, f"node{index}", index) for index in (1, 2)]
    for host in hosts:
        (host.home / "checkout").mkdir()
        with (host.root / "hosts").open("a") as file:
            file.writelines(f"{other.address} {other.name}\n" for other in hosts)
    try:
        start_slurm(hosts, temp_directory)
        run_scenario(hosts, temp_directory)
    finally:
        logs = [temp_directory / "job.log", hosts[0].root / "log"]
        for log in [*temp_directory.glob("*/tmp/slurm*.log"), *logs]:
            if log.exists():
                print(f"--- {log}\n{log.read_text()[-5000:]}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_in_namespaces(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:  # all hosts see /var/tmp
            sys.exit(subprocess.run([*ISOLATED, sys.executable, __file__, directory]).returncode)
