"""Device and precision selection, and reproducible random streams."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, get_args

import torch

from tst_search.errors import UserError, format_suggestion
from tst_search.hashing import compute_hash

Precision = Literal["auto", "fp32", "bf16"]
DeviceName = Literal["auto", "cpu", "cuda"]
_DRIVER_MISMATCH_STATUS = 18  # NVML_ERROR_LIB_RM_VERSION_MISMATCH
_GPU_ADVICE = (
    "Install a driver and a PyTorch build that suit it, or choose the CPU with --set gpus=0 "
    "(run, train) or --device cpu (transfer, score)."
)


@dataclass(frozen=True)
class DeviceConfig:
    """The device, the floating-point precision and the CPU thread count of a computation."""

    device: torch.device
    precision: Literal["fp32", "bf16"]
    threads: int  # 0 keeps the process's thread count

    @classmethod
    def detect(
        cls, *, gpu: bool | None = None, precision: Precision = "auto", threads: int = 1
    ) -> DeviceConfig:
        """Select a device and a precision.

        Args:
            gpu: True requires a GPU, False selects the CPU, and None uses a GPU if there is one.
            precision: `auto` selects bf16 if the device supports it natively, and otherwise fp32.
            threads: The CPU thread count, or 0 to keep the process's.

        Raises:
            UserError: A required GPU is absent, or this PyTorch build cannot use the GPU.
        """
        if gpu is not False:
            is_required, gpu = gpu, has_usable_gpu()
            if is_required and not gpu:
                raise UserError("A GPU is requested (gpus, or --device), but PyTorch finds none.")
        if precision == "auto":
            if gpu:
                has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            else:
                flags = torch.cpu.get_capabilities()
                has_native_bf16 = bool(flags.get("avx512_bf16") or flags.get("amx_bf16"))
            precision = "bf16" if has_native_bf16 else "fp32"
        return cls(torch.device("cuda" if gpu else "cpu"), precision, threads)

    @classmethod
    def from_name(cls, device: str, *, threads: int = 1) -> DeviceConfig:
        """Select `device`: `auto`, `cpu` or `cuda`. Raise `UserError` if it is unavailable."""
        if device not in (choices := get_args(DeviceName)):
            raise UserError(f"device: '{device}' is unknown. {format_suggestion(device, choices)}")
        return cls.detect(gpu=None if device == "auto" else device == "cuda", threads=threads)

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}, threads: {self.threads}"

    def autocast(self) -> torch.autocast:
        """Return a mixed-precision context manager, which has no effect in fp32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def seed(self, *stream: object) -> None:
        """Seed the CPU's and the device's RNG from the JSON values `stream` alone."""
        seed = derive_seed(*stream)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Set the thread count and deterministic kernels. The exit restores them and the RNG."""
        is_cuda = self.device.type == "cuda"
        previous_thread_count = torch.get_num_threads()
        enables_determinism = is_cuda and not torch.are_deterministic_algorithms_enabled()
        fills_memory = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
        torch.set_num_threads(self.threads or previous_thread_count)
        if enables_determinism:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
            # Deterministic mode would also launch a kernel to fill each `torch.empty`.
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        try:
            with torch.random.fork_rng(devices=[torch.cuda.current_device()] if is_cuda else []):
                yield
        finally:
            torch.set_num_threads(previous_thread_count)
            if enables_determinism:
                torch.use_deterministic_algorithms(False)
                torch.utils.deterministic.fill_uninitialized_memory = fills_memory  # type: ignore[attr-defined]


def has_usable_gpu() -> bool:
    """Return whether PyTorch can use this machine's GPUs, or False if it has none.

    Raises:
        UserError: There is a GPU, but its driver or architecture does not suit this PyTorch build.
    """
    build = f"PyTorch {torch.__version__} (CUDA {torch.version.cuda or 'absent'})"
    if not torch.cuda.is_available():
        if description := _query_nvidia_driver():
            raise UserError(f"{build} cannot use this machine's GPU: {description}. {_GPU_ADVICE}")
        return False
    architectures = [int(n) for n in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor < (oldest := min(architectures, default=0)):
            raise UserError(
                f"{build} cannot use the {torch.cuda.get_device_name(index)}: its compute "
                f"capability is {major}.{minor}, and {oldest / 10} or later is required. "
                + _GPU_ADVICE
            )
    return True


def _query_nvidia_driver() -> str | None:
    """Return the first visible GPU's name and driver version, or the driver's error."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return None
    command = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode not in (0, _DRIVER_MISMATCH_STATUS):
        return None
    return result.stdout.partition("\n")[0].replace(", ", ", driver ")


def derive_seed(*stream: object) -> int:
    """Return the 63-bit seed of the random stream that the JSON values `stream` name."""
    return int(compute_hash(*stream), 16) >> 1


def count_usable_cores() -> int:
    """Return the core count that the process's CPU affinity and cgroup quota allow."""
    from joblib import cpu_count  # lazy: training does not depend on joblib

    return int(cpu_count())
