"""Printing answers about jobs and partitions. It takes plain records, from wherever they came."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from jobcast.cli.clock import Clock
from jobcast.cli.terminal import say, show, show_table
from jobcast.core.answers import Answer, JobAnswer, JobsAnswer, OffersAnswer, TimeForecast
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.text import printable

MAX_EXPLAINED = 3
"""The reasons are printed unasked for up to this many jobs."""

_MAX_NAMED = 5
_NONE = "-"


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

    def rows() -> Iterator[list[str]]:
        for job in answer.jobs:
            yield [*_describe(job), *text.cells(job.start, text.time(job.started)), text.time(job.slurm_start)]
            if job.last_start:
                yield ["  last task", "", "", *text.cells(job.last_start), ""]

    says = f"{answer.scheduler.upper()} SAYS"
    _table(["JOB", answer.queue_term.upper(), "STATUS", *text.headings("START", "IN"), says], rows())
    _explain_jobs(answer.jobs, in_full=why or len(answer.jobs) <= MAX_EXPLAINED)


def show_finishes(answer: JobsAnswer, clock: Clock) -> None:
    text = AnswerText(answer, clock)

    def row(job: JobAnswer) -> list[str]:
        start = text.time(job.start.time if job.start else job.started)
        return [*_describe(job), start, *text.cells(job.finish, text.time(job.ended))]

    _table(["JOB", answer.queue_term.upper(), "STATUS", "START", *text.headings("FINISH", "IN")], map(row, answer.jobs))
    _explain_jobs([job for job in answer.jobs if not job.finish], in_full=False)


def show_offers(answer: OffersAnswer, clock: Clock, *, why: bool) -> None:
    text = AnswerText(answer, clock)
    rows = (
        [
            offer.partition,
            *text.cells(offer.start, "N/A"),
            text.time(offer.finish.time if offer.finish else None),
            offer.unavailable or "",
        ]
        for offer in answer.offers
    )
    note = "WHY NOT" if any(offer.unavailable for offer in answer.offers) else ""
    _table([answer.queue_term.upper(), *text.headings("START", "IN"), "FINISH", note], rows)
    _explain((offer.partition, offer.reasons) for offer in (answer.offers if why else answer.offers[:1]))


def show_groups(answer: OffersAnswer, clock: Clock, *, in_colour: bool) -> None:
    text = AnswerText(answer, clock)

    def name(partition: str, start: TimeForecast | None) -> str:
        if start is None or start.chance_by is None:
            return partition
        return f"{partition} ({_percent(start.chance_by)} by {text.time(answer.by)})"

    ranked = groupby((offer for offer in answer.offers if offer.group), key=lambda offer: offer.group or "")
    rows = [(group, " ".join(name(offer.partition, offer.start) for offer in offers)) for group, offers in ranked]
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
    if in_full:
        _explain((job.job, [job.why, *job.reasons]) for job in jobs if job.why)
        return
    alike: dict[str, list[str]] = {}
    for job in jobs:
        if job.why:
            alike.setdefault(job.why, []).append(job.job)
    if alike:
        show()
    for words, ids in alike.items():
        more = f" and {len(ids) - _MAX_NAMED:,} more" if len(ids) > _MAX_NAMED else ""
        show(f"{', '.join(ids[:_MAX_NAMED])}{more}: {words}")


def _describe(job: JobAnswer) -> list[str]:
    return [job.job if job.tasks == 1 else f"{job.job} ({job.tasks:,} tasks)", job.partition or _NONE, job.status]


def _percent(chance: float) -> str:
    return "<1%" if chance < 0.01 else ">99%" if chance > 0.99 else f"{chance:.0%}"
