"""One of Karnak's documents as XML, JSON or text."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from jobcast.core.statuses import SystemStatus

NAMESPACE = "http://tacc.utexas.edu/karnak/protocol/1.0"
TEXT = "#text"

Tree = Mapping[str, Any]
"""Children by tag, in order. `@name` is an attribute, `TEXT` the content, a list repeats its tag, None is left out."""


@dataclass(frozen=True)
class TextTable:
    caption: str
    headings: Sequence[str]  # Each has one line, or two.
    rows: Sequence[Sequence[str]]
    links: Sequence[str] = ()  # Where each row's first cell leads, below /karnak.
    has_total: bool = False  # In its last row.


@dataclass(frozen=True)
class Document:
    title: str
    root: str
    tree: Tree
    parts: Sequence[str | TextTable]  # The lines and tables that text and HTML show.
    json: object = None  # Where old clients know a form that does not mirror the XML.
    systems: Sequence[SystemStatus] = ()  # A page says how fresh each is. Text keeps Karnak's lines.


def as_xml(document: Document) -> str:
    lines = _element(document.root, {"@xmlns": NAMESPACE, **document.tree}, "")
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *lines, ""])


def as_json(document: Document) -> str:
    return json.dumps(document.json or {document.root: _plain(document.tree)}) + "\n"


def as_text(document: Document) -> str:
    blocks = [[_visible(part)] if isinstance(part, str) else [*_table_lines(part), ""] for part in document.parts]
    return "\n".join(line.rstrip() for block in blocks for line in block).rstrip() + "\n"


def hms(seconds: float) -> str:
    minutes, second = divmod(max(round(seconds), 0), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def _visible(value: object) -> str:
    """XML cannot hold control characters, and old clients would pass them to a terminal."""
    text = str(value)
    return text if text.isprintable() else "".join(one if one.isprintable() else "\ufffd" for one in text)


def _element(tag: str, content: Any, indent: str) -> Iterator[str]:
    if isinstance(content, list):
        for item in content:
            yield from _element(tag, item, indent)
    elif isinstance(content, dict):
        given = {key: value for key, value in content.items() if value is not None}
        attributes = "".join(f" {key[1:]}={quoteattr(_visible(given[key]))}" for key in given if key[0] == "@")
        if TEXT in given:
            yield f"{indent}<{tag}{attributes}>{escape(_visible(given[TEXT]))}</{tag}>"
        elif children := [key for key in given if key[0] != "@"]:
            yield f"{indent}<{tag}{attributes}>"
            for child in children:
                yield from _element(child, given[child], indent + "  ")
            yield f"{indent}</{tag}>"
        else:
            yield f"{indent}<{tag}{attributes}/>"
    else:
        yield f"{indent}<{tag}>{escape(_visible(content))}</{tag}>"


def _plain(content: Any) -> Any:
    if isinstance(content, list):
        return [_plain(item) for item in content]
    if isinstance(content, dict):
        given = ((key, value) for key, value in content.items() if value is not None)
        return {"value" if key == TEXT else key.lstrip("@"): _plain(value) for key, value in given}
    return content


def _table_lines(table: TextTable) -> Iterator[str]:
    """Values are aligned right, and that block is centred under its heading."""
    rows = [[_visible(cell) for cell in row] for row in table.rows]
    headings = [heading.split("\n") for heading in table.headings]
    blocks = [max((len(row[column]) for row in rows), default=0) for column in range(len(headings))]
    widths = [max(block, *map(len, heading)) for block, heading in zip(blocks, headings, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return "  ".join(cell.center(width) for cell, width in zip(cells, widths, strict=True))

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    yield f" {_visible(table.caption)} ".center(len(rule), "-")
    for depth in range(max(map(len, headings))):
        yield line([heading[depth] if depth < len(heading) else "" for heading in headings])
    yield rule
    for number, row in enumerate(rows, 1):
        if table.has_total and number == len(rows):
            yield rule
        yield line([cell.rjust(block) for cell, block in zip(row, blocks, strict=True)])
