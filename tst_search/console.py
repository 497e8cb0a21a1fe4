"""Formatting and sanitization of user-facing text."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline


def replace_control_characters(text: str) -> str:
    """Replace each control character in `text` with U+FFFD, so that no terminal interprets it."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or regular plural of `noun`: `1 trial`, `1,200 trials`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
