"""Stable hashes of JSON values."""

import hashlib
import json


def compute_hash(*parts: object) -> str:
    """Return the first 16 hex digits of the SHA-256 of the JSON values `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
