"""When jobcast may requeue, on written replies. benchmarks/slurm_stragglers.py lets it act on a real Slurm."""

import os
from dataclasses import replace

import pytest

from jobcast.backends.arrays import ArrayFeed
from jobcast.backends.slurm.arrays import SlurmArray
from jobcast.backends.slurm.remedies import SlurmRemedies
from jobcast.core.flags import Action, Cause, Finding, Flag, Interval, JobStatus
from jobcast.core.task_feeds import FeedOptions
from jobcast.stragglers.diagnosis.advice import advise
from jobcast.stragglers.watching.mitigator import Mitigator

STATUS = JobStatus("7", 2000.0, 25, 3, 17, 0, 3, False, 100.0, 130.0, None)
ON_SLOW_NODE = Flag(
    "7", "1", 2000.0, "n9", 1000.0, 1.0, Interval(50, 900, 9000), (), "", *advise(Cause.SLOW_MACHINE, "n9")
)
REPLIES = {
    "--Format=ArrayJobID": "".join(
        f"7|{task}|{10 + task}|RUNNING|1000|9000|n9|N/A|2:00:00|mem=8G|0|x|\n" for task in range(3)
    ),
    "--Format=Requeue": f"1|{os.geteuid()}|work|4|cpu=4,mem=8G,node=1|\n",
    "--format=%T": "RUNNING\n",
    "--format=%x": "n2\n",
    "--format=%r": "Dependency\n",
    "--Format=NodeList": "n1|idle|0/16/0/16|64000|0|\nn9|mix|12/20/0/32|64000|0|\n",
    "--format=JobID": "",
}


def remedies_of(run):
    feed = ArrayFeed(array := SlurmArray("7", run), FeedOptions())
    next(feed.polls())
    return SlurmRemedies(array, feed)


def act(flags, *, budget=1, dry_run=False, **changed):
    ran = []

    def run(command):
        if command[0] == "scontrol":
            return ran.append(" ".join(command))
        return next(reply for opening, reply in (REPLIES | changed).items() if command[-1].startswith(opening))

    mitigator, remedies = Mitigator(budget, dry_run=dry_run), remedies_of(run)
    return ran, [line for _ in range(2) for line in mitigator.consider(flags, STATUS, remedies)]


def test_tasks_on_a_slow_node_are_requeued_once_each_within_the_budget():
    flags = [replace(ON_SLOW_NODE, task=str(task)) for task in range(3)]
    ran, log = act(flags)
    assert ran[:2] == ["scontrol requeue 7_0", "scontrol update JobId=7_0 ExcNodeList=n2,n9 StartTime=now+10"]
    assert len(ran) == 4
    assert [line.split()[0] for line in log] == ["ran:", "ran:", "over"]
    ran, log = act(flags, dry_run=True)
    assert not ran
    assert [line.split()[0] for line in log] == ["would", "would", "over"]


@pytest.mark.parametrize(
    "changed",
    [
        {"--Format=Requeue": REPLIES["--Format=Requeue"].replace("1|", "0|", 1)},
        {"--Format=Requeue": f"1|{os.geteuid() + 1}|work|4|cpu=4,mem=8G,node=1|\n"},
        {"--Format=Requeue": f"1|{os.geteuid()}|work|4|cpu=4,mem=8G,node=1,gres/gpu=1|\n"},
        {"--format=%r": "Priority\n"},
        {"--Format=ArrayJobID": REPLIES["--Format=ArrayJobID"] + "7|5-9|7|PENDING|N/A|N/A||0:00|2:00:00||0|x|\n"},
        {"--Format=NodeList": "n1|mix|14/2/0/16|64000|0|\nn3|idle|0/16/0/16|4000|0|\nn4|drain|0/0/16/16|64000|0|\n"},
        {"--Format=NodeList": "n2|idle|0/16/0/16|64000|0|\n"},
        {"--Format=ArrayJobID": REPLIES["--Format=ArrayJobID"].replace("RUNNING|1000|9000", "COMPLETING|1000|1950")},
    ],
    ids=[
        "not requeueable",
        "another's",
        "GPUs",
        "others wait",
        "siblings wait",
        "no room",
        "room only where excluded",
        "ended",
    ],
)
def test_nothing_is_done_where_it_may_harm(changed):
    assert act([ON_SLOW_NODE], **changed) == ([], [])


@pytest.mark.parametrize(
    "changes",
    [
        {"action": Action.SPLIT_INPUT},
        {"action": Action.ADD_MEMORY},
        {"action": Action.RELAUNCH},
        {"left_s": Interval(10, 150, 900)},
        {"left_s": None},
        {"causes": (Finding(Cause.SLOW_MACHINE, 0.6, ""), Finding(Cause.MEMORY, 0.4, ""))},
    ],
)
def test_nothing_is_done_where_it_is_not_known_to_help(changes):
    assert act([replace(ON_SLOW_NODE, **changes)]) == ([], [])


def test_the_budget_is_charged_with_the_time_that_the_task_has_run():
    ran, log = act([ON_SLOW_NODE], budget=0.39)  # 975 s, and the task has run for 1,000.
    assert (ran, [line.split()[0] for line in log]) == ([], ["over"])
    assert act([ON_SLOW_NODE], budget=0.41)[0]


@pytest.mark.parametrize("changes", [{"action": Action.RELAUNCH}, {"left_s": Interval(10, 150, 900)}, {"left_s": None}])
def test_no_requeue_is_printed_where_no_gain_is_expected(changes):
    remedies = remedies_of(lambda command: next(v for k, v in REPLIES.items() if command[-1].startswith(k)))
    assert "scontrol requeue" in remedies.for_flag(ON_SLOW_NODE, STATUS).command
    assert "requeue" not in str(remedies.for_flag(replace(ON_SLOW_NODE, **changes), STATUS))


def test_the_last_slow_task_follows_its_neighbour_off_the_node():
    alone = replace(ON_SLOW_NODE, task="2", action=Action.RELAUNCH)
    ran, _ = act([alone, ON_SLOW_NODE])
    assert [command for command in ran if "requeue" in command] == ["scontrol requeue 7_1", "scontrol requeue 7_2"]
    assert len(act([replace(alone, machine="n8"), ON_SLOW_NODE])[1]) == 1
