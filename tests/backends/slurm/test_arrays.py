"""Reading an array's tasks, on written replies."""

from jobcast.backends.arrays import ArrayFeed
from jobcast.backends.slurm.arrays import SlurmArray, job_nodes
from jobcast.core.task_feeds import FeedOptions
from jobcast.stragglers.settings import MonitorSettings
from jobcast.stragglers.watching.session import WatchSession


def test_a_step_that_sstat_lists_twice_counts_once():
    steps = "8.batch|1|00:00:10|100000000|0|0\n8.0|2|00:00:10|100000000|0|0\n"
    used = SlurmArray("7", lambda command: steps * 2).usage(["8", "7"])["8"]
    assert (used["peak_memory_bytes"], used["cpu_time_s"]) == (2e8, 30.5)


def test_a_suspension_from_before_the_watch_is_not_run_time():
    rows = [f"7_{task}|{task}|COMPLETED|1000|1600|n1|00:10:00|01:00:00|mem=1G|0:0|900|x" for task in range(8)]
    rows += ["7_8|8|COMPLETED|1000|9000|n4|00:10:00|01:00:00|mem=1G|0:0|900|x"]
    rows += ["7_[9-11]|7|CANCELLED by 0|None|2000|None assigned|00:00:00|01:00:00|mem=1G|0:0|900|x"]
    array = SlurmArray("7", lambda command: "\n".join(rows) if command[0] == "sacct" else "")
    session = WatchSession(MonitorSettings())
    assert not [notice for poll in ArrayFeed(array, FeedOptions()).polls() for notice in session.take(poll).notices]
    assert (session.status("7").succeeded, session.resubmit) == (9, "--array=9-11")


def test_only_jobs_of_the_right_name_give_their_nodes():
    reply = "5|n1|nf-ALIGN_(a)\n6|n2|another\n7_1||nf-waits\n"
    assert job_nodes(["5", "6", "7_1", "pod-x"], "nf-", lambda command: reply) == {"5": "n1"}
