"""A score's signature, such as `judge:50445fbf|lm:ceb0e54d|norm:1|refs:dafaea0d|rule:2`."""

from collections.abc import Mapping


def format_signature(parts: Mapping[str, object]) -> str:
    """Join `parts` into a signature."""
    return "|".join(f"{key}:{value}" for key, value in parts.items())


def parse_signature(signature: str) -> dict[str, str]:
    """Split `signature` into its parts, by key."""
    return {key: value for key, _, value in (p.partition(":") for p in signature.split("|"))}
