"""Whether a GPU is usable, and how many trials share it. These tests need no GPU."""

import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tst_search
from tst_search import UserError
from tst_search.device import DeviceConfig
from tst_search.distributed.gpu_sharing import MAX_TRIALS_PER_GPU, choose_gpu_fraction

GB = 10**9


@pytest.fixture
def install_driver(tmp_path, monkeypatch):
    """A function that installs an `nvidia-smi` whose GPU PyTorch does not find."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(output, exit_status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\nexit {exit_status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


def test_unusable_driver_is_named_before_any_trial(install_driver, small_corpus, tmp_path):
    install_driver("Tesla T4, 535.104.05")
    with pytest.raises(UserError, match=r"Tesla T4, driver 535\.104\.05.*gpus=0"):
        tst_search.run("demo", data=small_corpus, out=tmp_path / "search")
    assert not (tmp_path / "search").exists()
    assert DeviceConfig.from_name("cpu").device.type == "cpu"


def test_hidden_or_absent_gpu_selects_the_cpu(install_driver, monkeypatch):
    install_driver("No devices were found", exit_status=6)
    assert DeviceConfig.detect().device.type == "cpu"
    install_driver("Tesla T4, 535.104.05")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert DeviceConfig.detect().device.type == "cpu"
    with pytest.raises(UserError, match="finds none"):
        DeviceConfig.from_name("cuda")


def test_unsupported_architecture_is_named(monkeypatch):
    properties = {"is_available": True, "device_count": 1, "get_arch_list": ["sm_75", "sm_120"]}
    properties |= {"get_device_capability": (7, 0), "get_device_name": "Tesla V100"}
    for name, value in properties.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(UserError, match=r"Tesla V100: its compute capability is 7\.0, and 7\.5"):
        DeviceConfig.detect()


@given(
    st.integers(1, 100), st.lists(st.integers(8, 141), min_size=1, max_size=8), st.integers(1, 64)
)
def test_shared_trials_fit_and_leave_no_gpu_idle(trial_gb, gpu_gb, trial_count):
    fraction = choose_gpu_fraction(trial_gb * GB, [size * GB for size in gpu_gb], trial_count)
    trials_per_gpu = int(1 / fraction)
    assert 1 <= trials_per_gpu <= MAX_TRIALS_PER_GPU
    assert trials_per_gpu == 1 or trials_per_gpu * trial_gb <= min(gpu_gb)
    assert (trials_per_gpu - 1) * len(gpu_gb) < trial_count


def test_gpu_fraction_follows_the_model_size():
    assert choose_gpu_fraction(None, [80 * GB], 16) == 1
    assert choose_gpu_fraction(7 * GB, [24 * GB], 16) == 0.33
    assert choose_gpu_fraction(7 * GB, [80 * GB], 16) == 0.25


def test_plan_estimates_the_largest_trial():
    def estimate(**space):
        return tst_search.plan({"max_words": 15} | space).gpu_memory_gb

    small_gb, large_gb = (
        estimate(generator="style_transformer", width=width) for width in (64, 512)
    )
    assert estimate(generator="editor") < small_gb < large_gb
    assert estimate(generator="style_transformer", width=[64, 512]) == large_gb
    # Two bert-base models have over 200 million weights, each with a gradient and two moments.
    assert estimate(generator="bert") > 200e6 * 16 / GB
    assert estimate(generator=["editor", "toy_generators:TinyAutoregressive"]) is None
