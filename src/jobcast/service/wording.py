"""Explanations made fit for the public. Sites name QOSs, reservations and features after projects and people."""

import re
from collections.abc import Iterable

_RULES = (
    (r"^Slurm says: .*", "the scheduler gives a reason of its own"),
    (r"; it takes .*", ""),
    (r"matches .*", "matches its constraint"),
    (r"\byou already have\b", "its owner already has"),
    (r"\byou have\b", "its owner has"),
    (r"\byour\b", "its owner's"),
    (r"\byou\b", "its owner"),
)


def public_words(words: str, qos_names: Iterable[str] = ()) -> str:
    if "QOS " in words:
        for name in sorted(qos_names, key=len, reverse=True):
            words = re.sub(rf"(?<!its )QOS {re.escape(name)}(?![^\s;])", "its QOS", words)
    for pattern, replacement in _RULES:
        words = re.sub(pattern, replacement, words, flags=re.DOTALL)
    return words
