"""Pretrained models by name or directory. The hub is contacted only on a cache miss."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tst_search.errors import UserError
from tst_search.hashing import compute_hash
from tst_search.storage.atomic_io import make_directory, write_atomically
from tst_search.storage.cache import get_cache_directory

log = logging.getLogger(__name__)

# Weights as safetensors only: other formats are pickles.
_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_SHA256 = re.compile(r"[0-9a-f]{64}")
# On a worker: model name -> (a function that downloads the driver's copy, its weights digest).
DRIVER_MODELS: dict[str, tuple[Callable[[], Path], str]] = {}


def resolve_path(name: str, directory: Path) -> str:
    """Return `name` as an absolute path if it exists under `directory`, and else unchanged."""
    path = directory / Path(name).expanduser()
    return str(path.resolve()) if name and path.exists() else name


def locate(name: str) -> Path:
    """Return the directory of the model `name`, and download it first if it is not cached.

    Raises:
        UserError: If the download fails, or the config or the weights are missing or damaged.
    """
    if name in DRIVER_MODELS:
        return DRIVER_MODELS[name][0]()
    directory = path if (path := Path(name).expanduser()).is_dir() else _download_snapshot(name)
    if not _has_weights(directory):
        raise UserError(f"The model '{name}' has no config.json with safetensors weights.")
    for path in directory.glob("*.safetensors"):
        _check_weights_file(path)
    return directory


def load(auto_class: str, name: str, **options: Any) -> Any:
    """Return `transformers.<auto_class>.from_pretrained(name, **options)`, without remote code.

    Raises:
        UserError: If `locate(name)` fails.
    """
    directory = locate(name)
    import transformers  # slow, and not needed while every score is cached

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if auto_class not in ("AutoConfig", "AutoTokenizer"):
        options["use_kernels"] = False  # on a GPU, it would fetch code from the hub and run it
    return getattr(transformers, auto_class).from_pretrained(
        directory, local_files_only=True, trust_remote_code=False, **options
    )


def read_config(name: str) -> dict[str, Any] | None:
    """Return the config.json of the model `name`, without downloading its weights.

    Returns None, and logs the cause, if the file is not cached and the hub is unreachable.

    Raises:
        UserError: The hub has no such model, or the file is missing or is not a JSON object.
    """
    if name in DRIVER_MODELS or Path(name).expanduser().is_dir():
        path = locate(name) / "config.json"
    elif not (downloaded_path := _download_config(name)):
        return None
    else:
        path = downloaded_path
    with suppress(ValueError):
        if isinstance(config := json.loads(path.read_bytes()), dict):
            return config
    raise UserError(f"{path} is damaged: expected a JSON object.")


def _download_config(name: str) -> Path | None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    with suppress(OSError, ValueError):
        return Path(hf_hub_download(name, "config.json", local_files_only=True))
    try:
        return Path(hf_hub_download(name, "config.json"))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        cause = _describe_download_error(name, error)
        if isinstance(error, HfHubHTTPError | HFValidationError):
            raise UserError(f"The model '{name}' is not a directory, and {cause}") from None
        log.info("The model '%s' is not cached, and could not be checked: %s", name, cause)
        return None


def compute_weights_digest(name: str) -> str:
    """Hash the weights of the model `name`. Equal files give equal digests in any directory."""
    if name in DRIVER_MODELS:
        return DRIVER_MODELS[name][1]
    return compute_hash([_get_sha256(path) for path in sorted(locate(name).glob("*.safetensors"))])


def compute_legacy_digest(name: str) -> str:
    """Return release 0.3.0's digest of the model `name`: of paths and mtimes, outside `blobs/`."""
    paths = map(Path.resolve, sorted(locate(name).glob("*.safetensors")))
    return compute_hash(
        [f.name if f.parent.name == "blobs" else (str(f), f.stat().st_mtime_ns) for f in paths]
    )


def _get_sha256(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, reading each version of it at most once."""
    # A hub snapshot links to `blobs/SHA256`, which may link on to a file named by another hash.
    target = path.readlink() if path.is_symlink() else path
    if target.parent.name == "blobs" and _SHA256.fullmatch(target.name):
        return target.name
    stat = path.stat()
    # `cp -p` and `tar` restore the modification time, but not the change time.
    key = compute_hash(str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    cache_path = make_directory(get_cache_directory() / "digests") / key
    with suppress(OSError, ValueError):
        if _SHA256.fullmatch(sha256 := cache_path.read_text("ascii")):
            return sha256
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    write_atomically(cache_path, sha256.encode())
    return sha256


def _check_weights_file(path: Path) -> None:
    try:
        with safe_open(path, framework="numpy"):  # compares the header with the file's size
            pass
    except (SafetensorError, OSError) as error:
        raise UserError(
            f"{path} is damaged or unreadable: {error}. Copy it again. If it is in Hugging Face's "
            f"cache, delete {path.resolve()}, and the same command downloads it again."
        ) from None


def list_model_files(directory: Path) -> set[Path]:
    """Return the files in `directory` that loading the model may read."""
    return {path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)}


def _has_weights(directory: Path) -> bool:
    weights = directory.glob("*.safetensors")  # links whose blob was deleted do not count
    return (directory / "config.json").is_file() and any(map(Path.is_file, weights))


def _download_snapshot(name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    def fetch(*, offline: bool) -> Path:
        return Path(
            snapshot_download(
                name,
                allow_patterns=_FILE_PATTERNS,
                ignore_patterns=["*/*"],
                local_files_only=offline,
            )
        )

    with suppress(OSError, ValueError):
        if _has_weights(directory := fetch(offline=True)):
            return directory
    log.info("Downloading %s.", name)
    try:
        return fetch(offline=False)
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UserError(
            f"The model '{name}' is not a directory, is not cached, and could not be downloaded "
            f"from Hugging Face: {_describe_download_error(name, error)}"
        ) from None


def _describe_download_error(name: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    # The client wraps some responses in an error that blames the connection.
    http_errors = [e for e in (error, error.__cause__) if isinstance(e, HfHubHTTPError)]
    if any(isinstance(http_error, GatedRepoError) for http_error in http_errors):
        return (
            f"it is gated. Request access at https://huggingface.co/{name}, and set HF_TOKEN to "
            "an access token of that account."
        )
    for http_error in http_errors:
        if (status := http_error.response.status_code) in (401, 403, 404):
            return (
                f"no model of that name is accessible (HTTP {status}). Check the spelling. For a "
                "private or gated model, set HF_TOKEN to a valid access token."
            )
    return str(error).strip().partition("\n")[0]
