"""JSON as a stream of objects: JSON Lines, objects end to end, an array, or an array inside a larger document."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, TypeVar

import msgspec

from jobcast.core.errors import InputError
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing import limits
from jobcast.io.parsing.source import TEXT_PIECE_BYTES, Source

Record = dict[str, Any]
Struct = TypeVar("Struct")

# Comment lines and code fences count as space.
_SPACE = re.compile(r"(?:[\s\ufeff]++|(?://|#|```)[^\n]*+)*+")
_OPENING = re.compile(_SPACE.pattern + r'(?:\[\s*)?(?:\{\s*["}]|\]\s*$|\[\s*\[)')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder()
_TOO_DEEP = f"the JSON is nested deeper than the limit of {limits.JSON_NESTING} levels"
# An error this close to the end of what has been read may only be a value that is cut in two.
_LONGEST_WORD = 32


def looks_like_json(source: Source) -> bool:
    return _OPENING.match(source.head) is not None


def first_keys(source: Source, lists: Collection[str]) -> list[str]:
    """The keys of the records in the head or, if it ends inside the first, of those in as much as one may take."""
    keys: dict[str, None] = {}
    fault = None
    for size in (0, limits.JSON_RECORD_BYTES + limits.MIB):
        start = Source.of(source.peek(size) if size else source.head, source.name, ReadOptions(strict=True))
        try:
            for _, record in islice(json_records(start, lists), 100):
                keys |= dict.fromkeys(record)
            start.report.accept(0)
        except InputError as error:  # Perhaps only because the head ends inside a record.
            fault = error if size else None
        if keys:
            return list(keys)
    source.fault = source.fault or fault
    return []


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(limits.JSON_NESTING + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return False
        level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
    return True


def shaped(source: Source, line: int, record: object, shape: type[Struct]) -> Struct | None:
    """Check a record against its expected shape. One that does not fit is a bad row."""
    try:
        return msgspec.convert(record, shape, strict=False)
    except msgspec.ValidationError as error:
        source.report.reject(misfit(error), line)
        return None


def misfit(error: Exception) -> str:
    """Name the field that a record got wrong, in words that are the same for all records with that fault."""
    if missing := re.search(r"missing required field `([^`]+)`", str(error)):
        return f"the field {missing[1]} is missing"
    place = re.search(r"at `\$\.([^`\[]+)", str(error))
    return f"the field {place[1]} has an unexpected value" if place else "not a record of the expected kind"


def json_records(source: Source, lists: Collection[str] = ()) -> Iterator[tuple[int, Record]]:
    """Yield objects with their lines. An outer object with an array under one of `lists` stands for its items, if any.

    A broken object among others is a bad row. A broken array is an error, as nothing tells how much of it is lost.
    """
    scanner = _Scanner(source)
    wrapped = any(re.search(rf'"{re.escape(name)}"\s*:\s*\[', source.head) for name in lists)
    while first := scanner.next_character():
        line = scanner.line()
        try:
            if first == "[":
                values = scanner.items()
            elif first == "{" and wrapped:
                values = scanner.items_under(lists)
            else:
                values = scanner.value_or_nothing()
            for line, value in values:
                if isinstance(value, dict):
                    yield line, value
                else:
                    source.report.reject("not a JSON object", line)
        except ValueError as error:
            raise source.error("the JSON is cut short or broken", scanner.line()) from error


class _Scanner:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._pieces = source.texts()
        self._text = ""
        self._position = 0
        self._line, self._line_position = 1, 0

    def line(self) -> int:
        self._line += self._text.count("\n", self._line_position, self._position)
        self._line_position = self._position
        return self._line

    def next_character(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._position)
            self._position = space.end() if space else self._position
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def items(self) -> Iterator[tuple[int, object]]:
        for _ in self._members("]"):
            yield self.line(), self._value()

    def items_under(self, lists: Collection[str]) -> Iterator[tuple[int, object]]:
        line, others, is_wrapper = self.line(), dict[str, object](), False
        for _ in self._members("}"):
            key = str(self._value())
            self._expect(":")
            if self.next_character() == "[" and key in lists:
                others[key] = []
                for item in self.items():
                    is_wrapper = True
                    yield item
            else:
                others[key] = self._value()
        if not is_wrapper:
            yield line, others

    def value_or_nothing(self) -> Iterator[tuple[int, object]]:
        line = self.line()
        try:
            value = self._value()
        except ValueError:
            self._source.report.reject("not valid JSON", line)
            self._skip_to_next_object()
        else:
            yield line, value

    def _members(self, closing: str) -> Iterator[None]:
        self._position += 1
        while self.next_character() != closing:
            yield
            if self.next_character() != closing:
                self._expect(",")
        self._position += 1

    def _expect(self, character: str) -> None:
        if self.next_character() != character:
            raise ValueError(character)
        self._position += 1

    def _value(self) -> object:
        line = self.line()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except RecursionError:
                raise self._source.error(_TOO_DEEP, line) from None
            except json.JSONDecodeError as error:
                unfinished = error.pos > len(self._text) - _LONGEST_WORD or error.msg.startswith("Unterminated")
                if unfinished and self._read_more():
                    continue
                raise
            if isinstance(value, int | float) and end > len(self._text) - _LONGEST_WORD and self._read_more():
                continue
            text, self._position = self._text[self._position : end], end
            if text.count("[") + text.count("{") > limits.JSON_NESTING and _is_too_deep(value):
                raise self._source.error(_TOO_DEEP, line)
            if _SURROGATE.search(text):  # Half of a pair is no character, and could not be written anywhere.
                return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
            return value

    def _skip_to_next_object(self) -> None:
        while (found := self._text.find("\n{", self._position)) < 0:
            self._position = max(self._position, len(self._text) - 1)
            if not self._read_more():
                self._position = len(self._text)
                return
        self._position = found + 1

    def _read_more(self) -> bool:
        """Read half as much again as is waiting, so that a long value is not decoded many times."""
        waiting = self._text[self._position :]
        if len(waiting) > limits.JSON_RECORD_BYTES or sum(map(waiting.count, ",[{")) > limits.JSON_RECORD_VALUES:
            raise self._source.error(
                f"a JSON record is past the limit of {limits.JSON_RECORD_BYTES // limits.MIB} MiB "
                f"or {limits.JSON_RECORD_VALUES:,} values",
                self.line(),
            )
        pieces = [piece for _ in range(1 + len(waiting) // (2 * TEXT_PIECE_BYTES)) if (piece := next(self._pieces, ""))]
        if pieces:
            self.line()
            self._text, self._position, self._line_position = "".join([waiting, *pieces]), 0, 0
        return bool(pieces)
