"""The bodies in which Karnak's clients describe a hypothetical job, and the id that stands for one."""

import base64
import binascii
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from defusedxml import ElementTree

from jobcast.core.durations import HOUR_S, MINUTE_S
from jobcast.core.errors import UsageError
from jobcast.service.web import limits
from jobcast.waits.answers.groups import SPEEDS, group_names

MAX_ID_LENGTH = 4000  # Proxies refuse request lines from 8,000 characters on.

_NAMES = {
    name.lower(): name for name in ("processors", "requestedWallTime", "confidence", "Format", "NumGroups", "Labels")
}


@dataclass(frozen=True)
class Question:
    processors: int
    limit_s: int
    confidence: int  # Percent.
    locations: tuple[tuple[str, str], ...]  # System and queue.
    groups: tuple[str, ...] = ()  # Their names, and none for the raw format.


def whole_number(name: str, text: str, least: int, most: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,10}", text.strip()) and least <= int(text) <= most):
        raise UsageError(f"{name} must be a whole number from {least} to {most}, not {text.strip()[:40]!r}")
    return int(text)


def confidence_percent(text: str | None) -> int:
    return whole_number("confidence", "90" if text is None else text, 10, 95)


def build_question(values: dict[str, str], locations: Sequence[tuple[str, str]], *, grouping: bool) -> Question:
    """`values` are by the keywords of a text body. Only the second generation knows `grouping`."""
    if not locations:
        raise UsageError("name at least one system and queue")
    if not all(0 < len(name) <= limits.MAX_NAME_LENGTH and name.isprintable() for pair in locations for name in pair):
        raise UsageError(f"a location needs a system and a queue, each of at most {limits.MAX_NAME_LENGTH} characters")
    return Question(
        whole_number("processors", values.get("processors", "1"), 1, limits.MAX_CPUS),
        _wall_time_s(values.get("requestedWallTime", "0:15:0")),
        confidence_percent(values.get("confidence")),
        tuple(dict.fromkeys(locations)),
        _groups(values) if grouping else (),
    )


def read_text(body: bytes, *, grouping: bool) -> Question:
    values, locations = {}, []
    for keyword, value in _items(body.decode("utf-8-sig", errors="replace").splitlines()):
        if keyword.lower() == "location":
            if len(names := value.split()) != 2:
                raise UsageError(f"a location is a system and a queue, not {value[:80]!r}")
            locations.append((names[0], names[1]))
        elif keyword.lower() in _NAMES:
            values[_NAMES[keyword.lower()]] = value
        else:
            raise UsageError(f"there is no keyword {keyword[:40]!r}")
    return build_question(values, locations, grouping=grouping)


def read_xml(body: bytes, *, grouping: bool) -> Question:
    try:
        root = ElementTree.fromstring(body.strip(), forbid_dtd=True)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        cause = error if isinstance(error, ElementTree.ParseError) else "it has a DTD or an unknown encoding"
        raise UsageError(f"the XML cannot be read: {cause}") from error
    children = [(child.tag.rpartition("}")[2].lower(), child) for child in root]
    values = {_NAMES[tag]: (child.text or "").strip() for tag, child in children if tag in _NAMES}
    if root.tag.rpartition("}")[2] != "Predictions" or not {"processors", "requestedWallTime"} <= values.keys():
        raise UsageError("the XML must be a Predictions element that holds Processors and RequestedWallTime")
    minutes = whole_number("RequestedWallTime", values["requestedWallTime"], 0, limits.MAX_LIMIT_S // MINUTE_S)
    places = [(child.get("system", ""), child.get("queue", "")) for tag, child in children if tag == "location"]
    return build_question(values | {"requestedWallTime": f"0:{minutes}:0"}, places, grouping=grouping)


def id_of(question: Question) -> str:
    """The id holds the question itself, so any web process can answer it and nothing has to be stored or expire."""
    fields = [str(question.processors), str(question.limit_s), str(question.confidence), ",".join(question.groups)]
    packed = zlib.compress("\n".join([*fields, *(name for pair in question.locations for name in pair)]).encode())
    identifier = base64.urlsafe_b64encode(packed).decode().rstrip("=")
    if len(identifier) > MAX_ID_LENGTH:
        raise UsageError("the locations and labels are too long; ask about fewer at a time")
    return identifier


def question_of(identifier: str) -> Question:
    try:
        packed = base64.urlsafe_b64decode(identifier[:MAX_ID_LENGTH] + "==")
        unpacker = zlib.decompressobj()
        processors, limit_s, confidence, labels, *names = unpacker.decompress(packed, 2**16).decode().split("\n")
        if not unpacker.eof:
            raise ValueError
        values = {"processors": processors, "requestedWallTime": f"0:0:{limit_s}", "confidence": confidence}
        locations = list(zip(names[::2], names[1::2], strict=True))
        return build_question(values | {"Labels": labels}, locations, grouping=bool(labels))
    except (ValueError, binascii.Error, zlib.error):
        raise UsageError("there is no such prediction") from None


def _items(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        if words := line.split(maxsplit=1):
            yield words[0], "".join(words[1:]).strip()


def _wall_time_s(text: str) -> int:
    if not (clock := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9}):([0-9]{1,9})", text)):
        raise UsageError(f"the wall time must be hours:minutes:seconds, not {text[:40]!r}")
    seconds = int(clock[1]) * HOUR_S + int(clock[2]) * MINUTE_S + int(clock[3])
    if seconds > limits.MAX_LIMIT_S:
        raise UsageError(f"the wall time must be at most {limits.MAX_LIMIT_S // HOUR_S} hours")
    return seconds or MINUTE_S  # Clients round down to whole minutes.


def _groups(values: dict[str, str]) -> tuple[str, ...]:
    form = values.get("Format", "LabeledGroup").strip().lower()
    if form == "group":
        groups = whole_number("NumGroups", values.get("NumGroups") or "0", 0, limits.MAX_GROUPS)
        return group_names("group", groups if groups >= 2 else None)
    if form != "labeledgroup":
        return ()
    labels = tuple(label.strip() for label in values.get("Labels", "").split(",") if label.strip())
    if len(labels) > limits.MAX_GROUPS or not all(len(x) <= limits.MAX_NAME_LENGTH and x.isprintable() for x in labels):
        raise UsageError(
            f"give at most {limits.MAX_GROUPS} labels, each of at most {limits.MAX_NAME_LENGTH} characters"
        )
    return labels or SPEEDS
