"""Other people's text, made safe to show."""

import re

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, but for those to `keep`, so that a name cannot drive a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)
