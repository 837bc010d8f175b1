"""The three ways in which `jobcast watch` shows itself: a live view, plain lines, and JSON."""

import math
import sys
import time
from collections.abc import Callable, Collection
from typing import Protocol

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from jobcast.cli import watch_text
from jobcast.cli.terminal import say, show, show_json
from jobcast.cli.watch_messages import Grouper, Message
from jobcast.core.alerts import Topic
from jobcast.core.durations import format_duration
from jobcast.core.flags import Flag, within_job
from jobcast.core.text import printable
from jobcast.stragglers.job import MIN_TO_COMPARE
from jobcast.stragglers.watching.session import Update, WatchSession

_JOBS_SHOWN = 8
_LINES_PER_FLAG = 3
_NAME_CHARACTERS = 18
_REDRAW_S = 0.5
_PLAIN_LOOK_S = 2.0
_PLAIN_REPEAT_S = 300.0


class View(Protocol):
    def show(self, update: Update) -> None: ...

    def close(self) -> None: ...


class JsonView:
    """Failures and limits that were not asked for as objects are told on standard error."""

    def __init__(self, session: WatchSession, topics: Collection[Topic] | None) -> None:
        self._session, self._topics, self._grouper = session, topics, Grouper()

    def show(self, update: Update) -> None:
        for line in (*update.remarks, *update.actions):
            say(line)
        for row in update.rows(self._topics):
            show_json(row)
        unasked = (each for each in update.notices if each.as_row()["event"] not in (self._topics or [Topic.FLAG]))
        _write_plain(self._grouper.messages(unasked), say)

    def close(self) -> None:
        _write_plain(self._grouper.messages((), final=True), say)
        if small := sum(self._session.status(job).too_small for job in self._session.jobs):
            say(f"jobs too small to compare (under {MIN_TO_COMPARE} tasks), which get no flags: {small:,}")


class PlainView:
    """A job's progress is told at each further tenth of it, and every five minutes."""

    def __init__(self, session: WatchSession) -> None:
        self._session = session
        self._grouper = Grouper()
        self._looked_at = -math.inf
        self._told: dict[str, tuple[object, float]] = {}

    def show(self, update: Update) -> None:
        for line in update.remarks:
            say(line)
        _write_plain(self._grouper.messages(update.notices), show)
        for action in update.actions:
            show(f"{watch_text.moment(self._session.clock)}  {action}")
        if (now := time.monotonic()) - self._looked_at >= _PLAIN_LOOK_S:
            self._looked_at = now
            self._show_progress(now)
        sys.stdout.flush()

    def close(self) -> None:
        _write_plain(self._grouper.messages((), final=True), show)
        for line in watch_text.summary(self._session):
            show(line)

    def _show_progress(self, now: float) -> None:
        jobs = self._session.running_jobs[:_JOBS_SHOWN]
        self._told = {job: self._told.get(job, (None, now)) for job in jobs}
        for status in map(self._session.status, jobs):
            done = status.succeeded if status.steps is None else status.steps
            tenths = 10 * done // status.expected if status.expected and not status.steps else done.bit_length()
            told_stage, told_at = self._told[status.job]
            if (
                stage := (tenths, status.finish is None, status.suspended > 0)
            ) != told_stage or now - told_at > _PLAIN_REPEAT_S:
                self._told[status.job] = stage, now
                line = watch_text.progress_line(status, self._session.title(status.job))
                show(f"{watch_text.moment(status.time)}  {line}")


class LiveView:
    """Flags, remarks and actions scroll away above a panel that shows how things stand."""

    def __init__(self, session: WatchSession) -> None:
        self._session = session
        self._console = Console(highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stderr=False)
        self._drawn_at = -math.inf
        self._grouper = Grouper()
        self._last_advice: tuple[str | None, list[str]] | None = None

    def show(self, update: Update) -> None:
        self._live.start()
        for line in update.remarks:
            self._console.print(_text(line, "dim"))
        for message in self._grouper.messages(update.notices):
            self._show_message(message)
        for action in update.actions:
            self._console.print(_text(f"{watch_text.moment(self._session.clock)}  {action}"), soft_wrap=True)
        if (now := time.monotonic()) - self._drawn_at >= _REDRAW_S:
            self._drawn_at = now
            self._live.update(self._panel(), refresh=True)

    def close(self) -> None:
        self._live.stop()
        for message in self._grouper.messages((), final=True):
            self._show_message(message)
        for line in watch_text.summary(self._session):
            show(line)

    def _show_message(self, message: Message) -> None:
        lines = Table.grid(padding=(0, 2))
        lines.add_column(no_wrap=True)
        lines.add_column(overflow="fold")
        lines.add_row(watch_text.moment(message.time), _text(message.heading, "yellow"))
        for detail in message.details:
            lines.add_row("", _text(detail))
        is_news = (message.advice, message.commands) != self._last_advice
        self._last_advice = message.advice, message.commands
        if is_news and message.advice:
            lines.add_row("", _text(message.advice, "cyan"))
        self._console.print(lines)
        for command in message.commands if is_news else ():
            # Left to the terminal to wrap, so that it can be copied.
            self._console.print(_text(f"    {command}", "bold"), soft_wrap=True)

    def _panel(self) -> RenderableType:
        session = self._session
        running = session.running_jobs
        jobs = running[:_JOBS_SHOWN] or session.jobs[-_JOBS_SHOWN:]
        if not jobs:
            return _text("Waiting for tasks. Ctrl-C ends the watch, and leaves the job alone.", "dim")
        table = Table("JOB", "", "TASKS", "FORECAST (90% INTERVAL)", box=None, pad_edge=False)
        for status in map(session.status, jobs):
            total = status.expected or status.succeeded + status.failed + status.running
            table.add_row(
                _text(" ".join(filter(None, [status.job, session.title(status.job)]))[:48], "bold"),
                ProgressBar(total or 1, status.succeeded, width=12),
                _text(watch_text.counts(status)),
                _text(watch_text.finish_forecast(status)),
            )
        parts: list[RenderableType] = [Text(), table]
        if len(running) > len(jobs):
            parts.append(_text(f"and {len(running) - len(jobs):,} more running jobs", "dim"))
        if flags := [
            within_job(flag, session.status(job).left_s) for job in jobs for flag in session.current_flags(job)
        ]:
            room = max((self._console.height - 2 * len(jobs) - 6) // _LINES_PER_FLAG, 1)
            parts += [Text(), *_flag_table(flags, room, named=len(jobs) > 1)]
        return Group(*parts)


def _flag_table(flags: list[Flag], room: int, *, named: bool) -> list[RenderableType]:
    table = Table("FLAGGED", "MACHINE", "RAN", "LEFT", "CAUSE AND ADVICE", box=None, pad_edge=False)
    for flag in sorted(flags, key=lambda flag: -flag.left_s.median if flag.left_s else 0)[:room]:
        table.add_row(
            _text(f"{_cut(flag.job)} {_cut(flag.task)}" if named else _cut(flag.task), "yellow"),
            _text(flag.machine or "-"),
            format_duration(flag.age_s),
            watch_text.span(flag.left_s) if flag.left_s else "unknown",
            Text("\n").join([_text(watch_text.why(flag)), _text(flag.advice, "cyan")]),
        )
    for column in table.columns:
        column.overflow = "fold"
    return [table, _text(f"and {len(flags) - room:,} more", "dim")] if len(flags) > room else [table]


def _cut(name: str) -> str:
    """The end tells tasks apart, as in Dask's keys. The whole name has scrolled by above."""
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: _NAME_CHARACTERS - 9]}...{name[-6:]}"


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _write_plain(messages: list[Message], write: Callable[[str], None]) -> None:
    for message in messages:
        parts = [message.heading, *message.details, *[f"advice: {message.advice}"] * bool(message.advice)]
        write(f"{watch_text.moment(message.time)}  {'; '.join(parts)}")
        for command in message.commands:
            write(f"    {command}")


def choose_view(session: WatchSession, topics: Collection[Topic] | None, *, as_json: bool) -> View:
    if as_json:
        return JsonView(session, topics)
    return LiveView(session) if sys.stdout.isatty() and not Console().is_dumb_terminal else PlainView(session)
