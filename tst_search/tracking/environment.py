"""MLflow's process-wide settings, and the credentials in its tracking URI."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from urllib.parse import unquote

# Without these, MLflow contacts outside hosts.
OFFLINE_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# MLflow otherwise prints each run's URL, which includes the tracking URI's password.
_REQUIRED = OFFLINE_ENVIRONMENT | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
_DEFAULTS = {
    # A server that is down must not delay the end of a search for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_POOL_PREFIX = "MLFLOW_SQLALCHEMYSTORE_"
_QUERY_SECRET = re.compile(r"[?&;](?:password|pwd|token)=([^&;]+)", re.IGNORECASE)


@contextmanager
def configure_mlflow(tracking_uri: str) -> Iterator[None]:
    """Set MLflow's environment variables for `tracking_uri`, and restore them after the block."""
    defaults = dict(_DEFAULTS)
    has_pool_settings = any(name.startswith(_POOL_PREFIX) for name in os.environ)
    if tracking_uri.startswith("sqlite") and not has_pool_settings:
        # MLflow caches engines by URI, and a pooled connection would outlive a deleted database.
        defaults[f"{_POOL_PREFIX}POOLCLASS"] = "NullPool"
    values = {name: os.environ.get(name, value) for name, value in defaults.items()} | _REQUIRED
    previous_values = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def import_mlflow() -> ModuleType:
    """Import and return MLflow, preserving the logger level that its first import overwrites."""
    logger = logging.getLogger("mlflow")
    level = logger.level
    import mlflow

    if level != logging.NOTSET:
        logger.setLevel(level)
    return mlflow


def redact_credentials(message: str, uri: str) -> str:
    """Return `message` with the password or token of `uri` replaced by `***`.

    URL parsers split an unescaped password at its delimiters, and their errors quote the parts.
    """
    secrets = _QUERY_SECRET.findall(uri)
    if user_info := re.match(r"[^/]*//([^/].*)@", _QUERY_SECRET.sub("", uri), re.DOTALL):
        secrets.append(user_info[1].split(":", 1)[-1])  # a user name alone may be a token
    secrets += [unquote(secret) for secret in secrets]
    secrets += [part for secret in secrets for part in re.split(r"[/?#@:\\\[\]]", secret)]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message, flags=re.IGNORECASE)
    # A library may have percent-encoded the password in its own way.
    return re.sub(r"(://[^\s/:@]*:)[^\s/@]+@", r"\1***@", message)
