"""Test hosts inside this machine, each in its own network, PID and mount namespaces.

Each has its own home and /tmp. They share a bridge, and have no other route.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import psutil

HOME = "/home/researcher"
ISOLATED = ["unshare", "--net", "--pid", "--mount", "--uts", "--mount-proc", "--kill-child"]
START_TIME = time.monotonic()


def run_command(*command):
    subprocess.run([*map(str, command)], check=True)


def log_progress(text):
    print(f"[{time.monotonic() - START_TIME:4.0f} s] {text}", flush=True)


class Host:
    def __init__(self, temp_directory, name, host_index, exports=""):
        self.name, self.address, self.root = name, f"10.77.0.{host_index}", temp_directory / name
        self.home = self.root / "home/researcher"
        self._write_files(temp_directory, exports)
        environment = shlex.quote(sys.prefix)  # which may lie under /tmp or /home
        boot_script = f"""set -e; cd {shlex.quote(str(self.root))}; hostname {name}
            mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts
            mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; mkdir /run/sshd /run/env
            mount --bind {environment} /run/env; cp key sshd.conf /run
            mount -c --bind home /home; mount -c --bind tmp /tmp
            mkdir -p {environment}; mount --bind /run/env {environment}
            echo booted; read connected; ip link set lo up
            ip address add {self.address}/24 dev eth0; ip link set eth0 up
            /usr/sbin/sshd -f /run/sshd.conf; echo up; cd /; while :; do sleep 1; done"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = psutil.Popen([*ISOLATED, "bash", "-c", boot_script], **pipes)
        assert self._process.stdout.readline() == "booted\n"
        [self._init] = self._process.children()
        run_command(
            "ip", "link", "add", name, "type", "veth", "peer", "eth0", "netns", self._init.pid
        )
        run_command("ip", "link", "set", name, "master", "switch", "up")
        print(file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "up\n"

    def _write_files(self, temp_directory, exports):
        version = "python{}.{}".format(*sys.version_info)
        file_contents = {
            "passwd": f"root:x:0:0::{HOME}:/bin/bash\nsshd:x:99:65534::/run/sshd:/bin/false\n",
            "hosts": f"127.0.0.1 localhost\n{self.address} {self.name}\n",
            "key": (temp_directory / "key").read_text(),
            "sshd.conf": "HostKey /run/key\nPidFile none\nStrictModes no\nUseDNS no\n",
            "tmp/.keep": "",
            "~/.bashrc": "",
            "~/.profile": f"export PATH={Path(sys.executable).resolve().parent}:$PATH {exports} "
            "PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 HF_HUB_OFFLINE=1\n",
            "~/.ssh/authorized_keys": (temp_directory / "key.pub").read_text(),
            f"~/.tst-search/lib/{version}/site-packages/seed.pth": sysconfig.get_path("purelib"),
            "~/.tst-search/bin/ray": f"#!{HOME}/.tst-search/bin/python\n"
            "from ray.scripts.scripts import main\nmain()\n",
        }
        for name, text in file_contents.items():
            path = self.root / name.replace("~", "home/researcher")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o700)

    def start(self, command):
        nsenter_command = [
            "nsenter",
            "--target",
            str(self._init.pid),
            "--net",
            "--pid",
            "--mount",
            "--uts",
        ]
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        nsenter_command += [
            "env",
            "-i",
            f"HOME={HOME}",
            f"PATH={path}",
            "RAY_USAGE_STATS_ENABLED=0",
        ]
        log_progress(f"{self.name}$ {command}")
        with (self.root / "log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return psutil.Popen(
                [*nsenter_command, "bash", "-c", f"cd ~/checkout && {command}"], **streams
            )

    def run(self, command):
        assert self.start(command).wait(600) == 0, command

    def list_processes(self):
        return self._init.children(recursive=True)

    def has_process(self, name):
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                if name in process.name():
                    return True
        return False

    def kill(self):
        self._process.kill()


def create_network(temp_directory):
    """Create the hosts' bridge and SSH key. The calling script must run under `ISOLATED`."""
    assert os.getpid() == 1, "`ray stop` must see no process but the test hosts'"
    run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", temp_directory / "key")
    run_command("ip", "link", "add", "switch", "up", "type", "bridge")
