"""The loop of `jobcast watch`, which hands each update to all who want it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from jobcast.cli.interrupts import Interrupts
from jobcast.cli.terminal import say
from jobcast.cli.watch_views import View
from jobcast.client.event_sender import EventSender
from jobcast.core.task_feeds import TaskFeed
from jobcast.stragglers.watching.hooks import TIMEOUT_S, Hook
from jobcast.stragglers.watching.session import Update, WatchSession

_PATIENCE_WHEN_STOPPED_S = 2.0


def run_watch(
    feed: TaskFeed, session: WatchSession, view: View, hooks: Sequence[Hook], sender: EventSender | None
) -> int | None:
    """Gives the signal that stopped it, if one did. However it ends, the recording is finished."""

    def pass_on(update: Update) -> None:
        for hook in hooks:
            for notice in update.notices:
                hook.send(notice.as_row())
        remarks = [remark for each in (*hooks, sender) if each for remark in each.remarks()]
        view.show(replace(update, remarks=[*update.remarks, *remarks]))

    def see_off() -> None:
        patience_s = _PATIENCE_WHEN_STOPPED_S if interrupts.received else TIMEOUT_S
        remarks = [remark for hook in hooks for remark in hook.close(patience_s)]
        for remark in (*remarks, *(sender.remarks() if sender else ())):
            say(remark)

    with Interrupts() as interrupts, ExitStack() as endings:
        endings.callback(see_off)
        if sender:
            endings.enter_context(sender)
            say(f"The jobs are shown at {sender.page_url}")
        endings.callback(view.close)
        endings.callback(lambda: pass_on(session.finish()))
        for poll in interrupts.until_stopped(endings.enter_context(closing(feed.polls()))):
            if sender:
                sender.send(poll)
            pass_on(session.take(poll))
    if session.recording_error:
        raise session.recording_error
    return interrupts.received
