"""A custom generator that hangs, runs slowly or crashes, in training or in `prepare`."""

import ctypes
import os
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from toy_generators import TinyAutoregressive, TinySettings
from tst_search import UserError
from tst_search.errors import StorageOutageError

TIMEOUT_SECONDS = 10
SLOW_SECONDS = TIMEOUT_SECONDS + 2


@dataclass(frozen=True, kw_only=True)
class UnreliableSettings(TinySettings):
    behavior: str = "normal"
    marker_directory: str = ""

    def get_shared_artifact_key(self):
        return self.behavior.startswith("prepare_") and self.behavior


class Unreliable(TinyAutoregressive):
    settings_class = UnreliableSettings

    def create_marker(self, name):
        """Return whether this is the first call with `name`, in any process."""
        path = Path(self.settings.marker_directory, name)
        is_first = not path.exists()
        path.touch()
        return is_first

    def prepare(self, text):
        match self.settings.behavior:
            case "prepare_raises":
                raise RuntimeError("the preparation raised")
            case "prepare_refuses":
                raise UserError("the preparation refused its input")
            case "prepare_exits":
                os._exit(1)
            case "prepare_exits_once" if self.create_marker("exited"):
                os._exit(1)
            case "prepare_exits_once" if self.create_marker("trained"):
                optimizer = torch.optim.SGD(self.parameters())
                for _ in range(SLOW_SECONDS):
                    time.sleep(1)
                    optimizer.step()

    def begin_step(self, step):
        match self.settings.behavior:
            case "slow":
                time.sleep(1)
            case "outage_once" if self.create_marker("outage"):
                raise StorageOutageError("the store is down")
            case "block":
                self.create_marker("blocked")
                ctypes.PyDLL(None).sleep(3600)  # holds the interpreter lock
