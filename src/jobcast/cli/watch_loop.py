"""The loop of `jobcast watch`, which hands each update to all who want it."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from jobcast.cli.interrupts import Interrupts
from jobcast.cli.terminal import say
from jobcast.cli.watch_views import View
from jobcast.client.event_sender import EventSender
from jobcast.core.alerts import Topic
from jobcast.core.task_feeds import TaskFeed
from jobcast.stragglers.watching.hooks import TIMEOUT_S, Hook
from jobcast.stragglers.watching.session import Update, WatchSession

_PATIENCE_WHEN_STOPPED_S = 2.0


def run_watch(
    feed: TaskFeed,
    session: WatchSession,
    view: View,
    hooks: Sequence[Hook],
    sender: EventSender | None,
    topics: Collection[Topic] | None,
) -> int | None:
    """Gives the signal that stopped it, if one did. However it ends, the recording is finished."""

    def pass_on(update: Update) -> None:
        for hook in hooks:
            for row in update.rows(topics):
                hook.send(row)
        remarks = [remark for each in (*hooks, sender) if each for remark in each.remarks()]
        view.show(replace(update, remarks=[*update.remarks, *remarks]))

    def see_off() -> None:
        patience_s = _PATIENCE_WHEN_STOPPED_S if interrupts.received else TIMEOUT_S
        remarks = [remark for hook in hooks for remark in hook.close(patience_s)]
        for remark in (*remarks, *(sender.remarks() if sender else ())):
            say(remark)

    is_over = False
    with Interrupts() as interrupts, ExitStack() as endings:
        endings.callback(see_off)
        if sender:
            endings.enter_context(sender)
            say(f"The jobs are shown at {sender.page_url}")
        endings.callback(view.close)
        endings.callback(lambda: pass_on(session.finish(is_over=is_over)))
        for poll in interrupts.until_stopped(endings.enter_context(closing(feed.polls()))):
            if sender:
                sender.send(poll)
            pass_on(session.take(poll))
        is_over = not interrupts.received
    if session.recording_error:
        raise session.recording_error
    return interrupts.received
