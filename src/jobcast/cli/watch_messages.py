"""Turning a watch's notices into messages for people: many that are alike become one."""

import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from jobcast.cli import watch_text
from jobcast.core.alerts import Alert, Topic
from jobcast.core.durations import format_duration
from jobcast.core.failures import Failure
from jobcast.core.flags import Cause, Flag
from jobcast.stragglers.watching.session import Notice

_TOLD_AT_ONCE = 3
_HOLD_S, _MAX_HOLD_S = 5.0, 60.0
_MAX_COMMANDS = 5
_MAX_KINDS = 1_000


@dataclass(frozen=True)
class Message:
    time: float
    heading: str
    details: list[str]
    advice: str | None
    commands: list[str]


@dataclass
class _Kind:
    held: list[Notice] = field(default_factory=list)
    messages: int = 0
    quiet_until: float = 0.0


class Grouper:
    """The first few messages of a kind go out at once. Later ones wait for company, a little longer each time."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def messages(self, notices: Iterable[Notice], *, final: bool = False) -> list[Message]:
        now, messages = time.monotonic(), []
        for notice in notices:
            self._kinds.setdefault(_kind_of(notice.about), _Kind()).held.append(notice)
        for kind in self._kinds.values():
            if kind.held and (final or now >= kind.quiet_until):
                messages.append(_message(kind.held))
                kind.held, kind.messages = [], kind.messages + 1
                kind.quiet_until = now + min(_HOLD_S * (kind.messages + 1 - _TOLD_AT_ONCE), _MAX_HOLD_S)
        if len(self._kinds) > _MAX_KINDS:
            self._kinds = {key: kind for key, kind in self._kinds.items() if kind.held}
        return sorted(messages, key=lambda message: message.time)


def _kind_of(about: Flag | Alert) -> Hashable:
    if isinstance(about, Flag):
        return about.job, about.cause, about.advice
    return about.job, about.event, about.kind, about.task is None and about.evidence


def _message(notices: Sequence[Notice]) -> Message:
    last, names = notices[-1].about, list(dict.fromkeys(notice.name for notice in notices))
    machines = {notice.about.machine for notice in notices}
    place = f" on {last.machine}" if len(machines) == 1 and last.machine not in (None, last.task) else ""
    is_one = len(names) == 1
    who = f"task {names[0]}{place}" if is_one else f"{len(names):,} tasks{place} ({watch_text.listed(names)})"
    who = who.removeprefix("task ") if names[0].startswith("rank ") else who
    # What holds for one task is said of the latest.
    whose = "" if is_one else f"task {notices[-1].name} "
    if isinstance(last, Flag):
        heading = f"{who} {'is' if is_one else 'are'} flagged: {whose}{_standing(last)}"
        details = [watch_text.why(last)]
    elif last.task is None:
        heading, details = last.evidence, []
    else:
        heading, details = _alert_words(last, who, whose)
    # A later command for a limit replaces the earlier ones, while each flagged task may have its own.
    commanding = notices if isinstance(last, Flag) and last.cause is Cause.SLOW_MACHINE else notices[-1:]
    commands = list(dict.fromkeys(notice.command for notice in commanding if notice.command))
    if len(commands) > _MAX_COMMANDS:
        commands[_MAX_COMMANDS:] = [f"# and {len(commands) - _MAX_COMMANDS:,} more, which --json gives"]
    return Message(last.time, f"job {last.job}: {heading}", details, last.advice, commands)


def _standing(flag: Flag) -> str:
    if flag.left_s and not flag.left_s.high:
        return f"took {format_duration(flag.age_s)}"
    return f"has run {format_duration(flag.age_s)}" + (f", {watch_text.span(flag.left_s)} left" if flag.left_s else "")


def _alert_words(alert: Alert, who: str, whose: str) -> tuple[str, list[str]]:
    if alert.event is Topic.LIMIT:
        limit = "memory" if alert.kind is Failure.MEMORY else "time"
        heading = f"{who} may hit the {limit} limit: {whose}{alert.evidence}"
    else:
        heading = f"{who} {watch_text.fate(alert.kind, is_one=not whose)}"
        heading += f": {alert.evidence}" * bool(alert.evidence)
    outlook = f"about {alert.waiting:,} of the waiting tasks will too" if alert.waiting else None
    return heading, [outlook] if outlook else []
