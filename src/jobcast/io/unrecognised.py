"""Telling a user why a file is of no use, and what would make it so."""

import re
from collections.abc import Sequence

from jobcast.core.errors import InputError
from jobcast.io.formats import formats_of
from jobcast.io.logs.job_tables import JOB_VOCABULARY
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import TOO_WIDE, find_table, is_too_wide
from jobcast.io.parsing.timestamps import TIME_UNIT
from jobcast.io.parsing.vocabulary import listed
from jobcast.io.traces.task_tables import TASK_VOCABULARY


def refusal(source: Source, *, wants_tasks: bool) -> InputError:
    if other := next(formats_of(source), None):
        held, wanted = ("jobs", "tasks") if wants_tasks else ("tasks", "jobs")
        return source.error(f"this is {other.name}, which holds {held}, and here {wanted} are needed")
    return source.fault or source.error(_why_unrecognised(source, wants_tasks))


def _why_unrecognised(source: Source, wants_tasks: bool) -> str:
    if not source.parquet and not source.head.strip():
        return "the file is empty"
    if is_too_wide(source):
        return TOO_WIDE
    table = find_table(source, _could_be_header)
    # Words with one space between them are a sentence, and a word before a colon is a key.
    if table and not any(gap.join(table.names) in source.head for gap in (" ", ": ")):
        vocabulary, needed = (
            (TASK_VOCABULARY, ("task", "start", "end")) if wants_tasks else (JOB_VOCABULARY, ("submit", "start"))
        )
        vocabulary.check_options(source, table.names, [TIME_UNIT])
        found = vocabulary.columns(table.names, source.options.map)
        if missing := [field for field in needed if field not in found]:
            advice = f"name one with --map {missing[0]}=COLUMN"
            return f"found no {' or '.join(missing)} among the columns {listed(table.names)}; {advice}"
    if any(re.search(r"[|,;\t]\d{4}-\d\d-\d\d[T ]\d|\|\d{10}\|", line) for line in source.head_lines):
        return "the table has no header; name its columns with --columns, such as --columns JobID,Submit,Start,End"
    return "not a job log or task trace in a format that jobcast knows"


def _could_be_header(names: Sequence[str]) -> bool:
    words = [name for name in names if name]
    return len(words) > 1 and all(re.fullmatch(r"[^\W\d][\w %()./\[\]-]{0,40}(?<!\.)", name) for name in words)
