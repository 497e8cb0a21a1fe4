import hashlib
import os
import re
import shutil
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file

from tst_search import UserError
from tst_search.hashing import compute_hash
from tst_search.modeling import pretrained


@pytest.mark.parametrize("class_name", ["AutoModel", "AutoModelForCausalLM", "LlamaModel"])
def test_hub_kernels_are_disabled(class_name, tiny_llama):
    assert pretrained.load(class_name, tiny_llama).train().use_kernels is False


@pytest.fixture
def model_directory(tmp_path):
    (directory := tmp_path / "original").mkdir()
    (directory / "config.json").write_text("{}")
    save_file({"weight": torch.zeros(64)}, directory / "model.safetensors")
    return directory


def test_equal_weights_have_one_digest_in_every_layout(model_directory, tmp_path):
    weights = model_directory / "model.safetensors"
    sha256 = hashlib.sha256(weights.read_bytes()).hexdigest()
    directories = [model_directory, shutil.copytree(model_directory, tmp_path / "copy")]
    for layout in ("one-link", "two-links", "link-to-snapshot"):
        (snapshot := tmp_path / layout / "snapshots" / "main").mkdir(parents=True)
        (blobs := tmp_path / layout / "blobs").mkdir()
        shutil.copy(model_directory / "config.json", snapshot)
        target = f"../../blobs/{sha256}"
        if layout == "one-link":
            shutil.copy(weights, blobs / sha256)
        elif layout == "two-links":  # the shared store names a file by another hash
            (store := tmp_path / "blobs" / "ab").mkdir(parents=True)
            (blobs / sha256).symlink_to(shutil.copy(weights, store / ("ab" * 32)))
        else:
            target = directories[-1] / "model.safetensors"
        (snapshot / "model.safetensors").symlink_to(target)
        directories.append(snapshot)
    assert {pretrained.compute_weights_digest(str(d)) for d in directories} == {
        compute_hash([sha256])
    }


def test_local_weights_are_hashed_once_for_each_version(model_directory, monkeypatch):
    name, weights = str(model_directory), model_directory / "model.safetensors"
    first_digest, stat = pretrained.compute_weights_digest(name), weights.stat()
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert pretrained.compute_weights_digest(name) == first_digest
    time.sleep(0.02)  # past the resolution of the file system's clock
    save_file({"weight": torch.ones(64)}, weights)
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert pretrained.compute_weights_digest(name) != first_digest


def test_truncated_weights_error_names_the_file(model_directory):
    os.truncate(model_directory / "model.safetensors", 200)
    with pytest.raises(UserError, match=r"model\.safetensors is damaged.* Copy it again"):
        pretrained.locate(str(model_directory))


class MockHubHandler(BaseHTTPRequestHandler):
    """Responds with the status and the error code in a model's name: `owner/403-GatedRepo`."""

    def do_GET(self):
        status, code = re.search(r"owner/(\d+)-(\w+)", self.path).groups()
        self.send_response(int(status))
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("owner/401-GatedRepo", "it is gated"),
        ("owner/403-GatedRepo", "it is gated"),
        ("owner/401-RepoNotFound", "Check the spelling"),
        ("owner/404-RepoNotFound", "Check the spelling"),
        ("owner/403-Forbidden", "Check the spelling"),
    ],
)
def test_an_inaccessible_model_names_the_cause_and_the_token(name, cause, monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        options = {"endpoint": endpoint, "cache_dir": tmp_path, "token": False}
        download = partial(huggingface_hub.snapshot_download, **options)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        try:
            with pytest.raises(UserError, match=f"{name}.*{cause}.*HF_TOKEN"):
                pretrained.locate(name)
        finally:
            server.shutdown()
