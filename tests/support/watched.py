"""Lines of task events to post to the service."""

import json

from jobcast.core.flags import Cause
from jobcast.io.events.event_lines import line_of
from jobcast.stragglers.recording import Recording, events_of
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.web import WATCH_TOKENS

RECORDING = Recording.of(synthetic_tasks([JobPlan("skewed", Cause.DATA_SKEW, tasks=60, slots=30)]).task_set)
SYNTHETIC = [{"event": "job", "job": "skewed", "tasks": 60}, *map(line_of, events_of(RECORDING.jobs[0]))]
HANGING = [
    {"event": "job", "job": "j", "tasks": 21},
    *({"event": "start", "job": "j", "task": task, "time": 0} for task in ("hangs", *range(20))),
    *({"event": "end", "job": "j", "task": task, "time": 100 + task / 2} for task in range(20)),
]


def as_body(lines):
    return "\n".join(map(json.dumps, lines)).encode()


def bearer(holder):
    return {"Authorization": f"Bearer {WATCH_TOKENS[holder]}"}
