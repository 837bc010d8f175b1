"""Printing answers about jobs and partitions. It takes plain records, from wherever they came."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from jobcast.cli.clock import Clock
from jobcast.cli.terminal import say, show, show_table
from jobcast.core.answers import Answer, JobAnswer, JobsAnswer, Offer, OffersAnswer, TimeForecast
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.text import printable

MAX_EXPLAINED = 3
"""The reasons are printed unasked for up to this many jobs."""

_MAX_NAMED = 5
_NONE = "-"
_MAX_NAME_LENGTH = 20
_OUTCOME_WORDS = {
    "completed": "completed",
    "failed": "failed",
    "timeout": "timed out",
    "deadline": "missed the deadline",
}
_AMOUNT = re.compile(r"\b(\d+ d \d+ h|\d+ h \d\d|\d[\d,.]*(?: (?:s|min|h|d))?)\b")
_UNITS = ("", "s", "min", "h", "d")


class AnswerText:
    def __init__(self, answer: Answer, clock: Clock) -> None:
        self._answer, self._clock = answer, clock

    def headings(self, event: str, span: str) -> list[str]:
        by = [] if self._answer.by is None else [f"BY {self.time(self._answer.by)}"]
        return [event, span, f"{self._answer.confidence * 100:g}% INTERVAL", *by]

    def cells(self, moment: TimeForecast | None, otherwise: str = _NONE) -> list[str]:
        if moment is None:
            return [otherwise, _NONE, _NONE, *[_NONE] * (self._answer.by is not None)]
        low, high = self.time(moment.low), self.time(moment.high)
        if low == high:  # All in one minute, as for a job that should have ended by now.
            high = self.time(moment.high + MINUTE_S)
        interval = f"{low} to {high}"
        chance = [] if moment.chance_by is None else [_percent(moment.chance_by)]
        return [self.time(moment.time), format_duration(round(moment.time - self._answer.time)), interval, *chance]

    def time(self, moment: float | None) -> str:
        return _NONE if moment is None else self._clock.spell(moment, self._answer.time)


def show_starts(answer: JobsAnswer, clock: Clock, *, why: bool) -> None:
    text = AnswerText(answer, clock)

    headings, described = _describe(answer)

    def rows() -> Iterator[list[str]]:
        for job, cells in zip(answer.jobs, described, strict=True):
            yield [*cells, *text.cells(job.start, text.time(job.started)), text.time(job.scheduler_start)]
            if job.last_start:
                yield ["  last task", *[""] * len(cells[1:]), *text.cells(job.last_start), ""]

    _table([*headings, *text.headings("START", "IN"), f"{answer.scheduler.upper()} SAYS"], rows())
    _explain_jobs(answer.jobs, in_full=why or len(answer.jobs) <= MAX_EXPLAINED)


def show_finishes(answer: JobsAnswer, clock: Clock, *, why: bool) -> None:
    text, (headings, described) = AnswerText(answer, clock), _describe(answer)

    def row(job: JobAnswer, cells: list[str]) -> list[str]:
        start = text.time(job.start.time if job.start else job.started)
        return [*cells, start, *text.cells(job.finish, text.time(job.ended))]

    _table([*headings, "START", *text.headings("FINISH", "IN")], map(row, answer.jobs, described))
    _explain_jobs([job for job in answer.jobs if why or not job.finish or job.drop_chance], in_full=why)
    for job in answer.jobs:
        if job.outcomes:
            states = dict.fromkeys(state for state in (*_OUTCOME_WORDS, *job.outcomes) if state in job.outcomes)
            counts = (f"{job.outcomes[state]:,} {_OUTCOME_WORDS.get(state, state)}" for state in states)
            show(f"{job.job}: {', '.join(counts)}{' so far' * (job.ended is None)}")


def show_offers(answer: OffersAnswer, clock: Clock, *, why: bool) -> None:
    text = AnswerText(answer, clock)

    def rows() -> Iterator[list[str]]:
        for offer in answer.offers:
            finish = text.time(offer.finish.time if offer.finish else None)
            yield [
                offer.partition,
                *text.cells(offer.start, "N/A"),
                "" if offer.last_start else finish,
                offer.unavailable or "",
            ]
            if offer.last_start:
                yield ["  last task", *text.cells(offer.last_start), finish, ""]

    note = "WHY NOT" if any(offer.unavailable for offer in answer.offers) else ""
    _table([answer.queue_term.upper(), *text.headings("START", "IN"), "FINISH", note], rows())
    _explain((offer.partition, offer.reasons) for offer in (answer.offers if why else answer.offers[:1]))


def show_groups(answer: OffersAnswer, clock: Clock, *, in_colour: bool) -> None:
    text = AnswerText(answer, clock)

    def name(offer: Offer) -> str:
        """Groups are only ranks, so each member has its wait."""
        if (start := offer.last_start or offer.start) is None:
            return offer.partition
        wait = "last task " * bool(offer.last_start) + f"in {format_duration(round(start.time - answer.time))}"
        chance = "" if start.chance_by is None else f", {_percent(start.chance_by)} by {text.time(answer.by)}"
        return f"{offer.partition} ({wait}{chance})"

    ranked = groupby((offer for offer in answer.offers if offer.group), key=lambda offer: offer.group or "")
    rows = [(group, " ".join(map(name, offers))) for group, offers in ranked]
    rows += [("N/A", f"{offer.partition}: {offer.unavailable}") for offer in answer.offers if offer.unavailable]
    width = max(len(printable(group)) for group, _ in [("GROUP", ""), *rows])
    for group, members in [("GROUP", f"{answer.queue_term.upper()}S"), *rows]:
        line = f"{printable(group):{width}}  {printable(members)}"
        if in_colour and sys.stdout.isatty() and group not in ("GROUP", "N/A"):
            from rich.console import Console
            from rich.text import Text

            Console().print(Text(line, style=group.lower()))
        else:
            show(line)


def say_notes(notes: Iterable[str]) -> None:
    sys.stdout.flush()
    for note in notes:
        say(f"Note: {note}")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    show_table(headings, rows, left=range(len(headings)))


def _explain(reasons: Iterable[tuple[str, Sequence[str]]]) -> None:
    for subject, sentences in reasons:
        if sentences:
            show()
            show(f"{subject}:")
            for sentence in sentences:
                show(f"  - {sentence}")


def _explain_jobs(jobs: Sequence[JobAnswer], *, in_full: bool) -> None:
    alike: dict[tuple[str, str | None], list[JobAnswer]] = defaultdict(list)
    for job in jobs:
        if job.why:
            alike[job.why, job.partition if in_full else None].append(job)
    if alike and not in_full:
        show()
    for (words, _), group in alike.items():
        more = f" and {len(group) - _MAX_NAMED:,} more" if len(group) > _MAX_NAMED else ""
        subject = ", ".join(job.job for job in group[:_MAX_NAMED]) + more
        if in_full:
            _explain([(subject, [words, *_said_once(group)])])
        else:
            show(f"{subject}: {words}")


def _said_once(jobs: Sequence[JobAnswer]) -> Iterator[str]:
    """Sentences that differ only in their amounts become one, with ranges."""
    alike: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    sentences = ((place, job.job, words) for job in jobs for place, words in enumerate(job.reasons))
    for _, job, words in sorted(sentences, key=lambda sentence: sentence[0]):
        pieces = _AMOUNT.split(words)
        alike[(*pieces[::2],)][job] = pieces[1::2]
    for (first, *later), amounts in alike.items():
        ends = ((min(column, key=_size), max(column, key=_size)) for column in zip(*amounts.values(), strict=True))
        sentence = first + "".join(
            " to ".join(dict.fromkeys(pair)) + words for pair, words in zip(ends, later, strict=True)
        )
        whose = ", ".join(amounts) if len(amounts) <= MAX_EXPLAINED else f"{len(amounts):,} of them"
        yield sentence if len(amounts) == len(jobs) else f"{sentence} ({whose})"


def _size(amount: str) -> tuple[int, int, str]:
    """For sorting counts, or durations as `format_duration` writes them."""
    number, unit, *_ = *amount.split(), ""
    return _UNITS.index(unit), len(number.partition(".")[0]), amount


def _describe(answer: JobsAnswer) -> tuple[list[str], list[list[str]]]:
    """The first headings, and their cells. Names are shown where any is known, and users where they differ."""
    jobs = answer.jobs
    names = [(job.name or _NONE)[:_MAX_NAME_LENGTH] for job in jobs]
    columns = {
        "JOB": [job.job if job.tasks == 1 else f"{job.job} ({job.tasks:,} tasks)" for job in jobs],
        **({"NAME": names} if any(job.name for job in jobs) else {}),
        **({"USER": [job.user or _NONE for job in jobs]} if len({job.user for job in jobs}) > 1 else {}),
        answer.queue_term.upper(): [job.partition or _NONE for job in jobs],
        "STATUS": [job.status for job in jobs],
    }
    return list(columns), list(map(list, zip(*columns.values(), strict=True)))


def _percent(chance: float) -> str:
    return "<1%" if chance < 0.01 else ">99%" if chance > 0.99 else f"{chance:.0%}"
