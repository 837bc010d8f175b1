"""Counts in words, and other people's text made safe to show."""

import re

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(number: int, noun: str) -> str:
    """`1 hour`, `1,200 jobs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, but for those to `keep`, so that a name cannot drive a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)
