"""What users of a real Slurm meet beyond plain jobs, on the oldest and the newest release.

sbatch refuses here whatever could never run, so that its verdict can be compared with jobcast's.
"""

import random
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from jobcast.backends.slurm.scheduler import Slurm
from jobcast.core.errors import UsageError
from jobcast.waits.cluster.fit import Placement, check_request, place_everywhere
from jobcast.waits.cluster.index import ClusterIndex
from tests.support import slurm_cluster
from tests.support.command import assert_refused
from tests.support.login_shell import LoginShell
from tests.support.requirements import require
from tests.support.slurm_cluster import SlurmCluster, wait_until

SETTINGS = (
    "EnforcePartLimits=ALL",
    "PreemptType=preempt/partition_prio",
    "PreemptMode=REQUEUE",
    "PartitionName=urgent Nodes=c1 PriorityTier=9 MaxTime=60 DenyAccounts=biology Hidden=YES",
    "PartitionName=capped Nodes=c1,g1 MaxMemPerCPU=2000 DefMemPerGPU=5000 DefCpuPerGPU=3 MaxTime=60 Hidden=YES",
    "PartitionName=narrow Nodes=ALL MaxNodes=2 MaxTime=120 Hidden=YES",
)
BLOCKED_S = 30
"""The jobs of these tests use little of their limits, and so the forecasts of those behind them are short."""
QOS = {
    "small": "MaxTRESPerJob=cpu=6,gres/gpu=2 MaxWall=90",
    "wide": "MinTRESPerJob=cpu=4 MaxTRESPerUser=cpu=12 MaxSubmitJobsPerUser=5",
    "few": "MaxTRESPerJob=mem=20000",
}


@pytest.fixture(scope="module", params=slurm_cluster.RELEASES)
def running_cluster(request):
    require(slurm_cluster.can_start(request.param), "root, Slurm, munge and MariaDB")
    with SlurmCluster(*SETTINGS, release=request.param, fine_grained=True) as cluster:
        for name, limits in QOS.items():
            sacctmgr(cluster, "add", "qos", name, *limits.split())
        sacctmgr(cluster, "modify", "qos", "normal,limited,small,wide,few", "set", "Flags=DenyOnLimit")
        sacctmgr(cluster, "modify", "user", "news", "set", "QOS=normal,limited,small,wide")
        sacctmgr(cluster, "add", "user", "news", "Account=biology", "QOS=normal,small", "MaxWall=45")
        cluster.run("scontrol", "update", "PartitionName=narrow", "QOS=few", "AllowQos=normal,small")
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.cancel_all()


@pytest.fixture
def shell(cluster, tmp_path):
    return LoginShell(cluster, "games", tmp_path)


def sacctmgr(cluster, *words):
    cluster.run("sacctmgr", "--immediate", *words)


@contextmanager
def limited(cluster, limit, amount):
    sacctmgr(cluster, "modify", "qos", "normal", "set", f"{limit}={amount}")
    try:
        yield
    finally:
        sacctmgr(cluster, "modify", "qos", "normal", "set", f"{limit}=-1")


def occupy(cluster, *options, user="mail"):
    job = cluster.submit(*options, user=user)
    cluster.wait_for_state(job, "RUNNING")
    return job


def sbatch_takes(cluster, *options, user="games"):
    return cluster.succeeds("sbatch", "--output=/dev/null", "--begin=now+1day", *options, "--wrap=true", user=user)


def offer(shell, *options, **variables):
    (only,) = shell.ask("would", *options, **variables)["offers"]
    return only


def waits_s(answer, key="jobs"):
    return [one["start"] and one["start"]["time"] - answer["time"] for one in answer[key]]


def test_ordinary_jobs_share_a_node_and_an_exclusive_one_does_not(cluster, shell):
    occupy(cluster, "--partition=gpu", "--nodelist=g1", "--cpus-per-task=2", "--time=4:00:00")
    jobs = [
        cluster.submit("--partition=gpu", "--gpus=a100:1", "--begin=now+100", *options)
        for options in ([], ["--exclusive"])
    ]
    shared, exclusive = waits_s(shell.ask("wait", *jobs))
    assert shared < 180 < exclusive


def test_a_user_whom_sbatch_would_refuse_is_told_why(cluster, shell, tmp_path):
    (tmp_path / "stranger").mkdir()
    stranger = LoginShell(cluster, "nobody", tmp_path / "stranger")
    assert not sbatch_takes(cluster, user="nobody")
    assert_refused(stranger.run("would", "--best"), "no account")
    assert "no account" in stranger.finding("Limits")["cost"]

    with limited(cluster, "MaxSubmitJobsPerUser", 3):
        cluster.submit("--hold", "--array=1-2")
        assert (offer(shell, "-p", "short")["unavailable"], sbatch_takes(cluster, "--array=1-2")) == (None, False)
        assert_refused(shell.run("would", "--best", "--array=1-2"), "at most 3 jobs in the queue")
        assert (sbatch_takes(cluster), sbatch_takes(cluster)) == (True, False)
        assert_refused(shell.run("would", "--best"), "QOS normal allows one user at most 3 jobs in the queue")
        assert shell.finding("Limits")["verdict"] == "limited"


def test_a_changed_limit_is_asked_for_again_before_a_no_and_on_request(cluster, shell):
    question = ("would", "--partition=short", "--time=20", "--best")
    job = cluster.submit("--time=20", "--begin=now+1hour")
    assert shell.run(*question).stdout == "short\n"
    with limited(cluster, "MaxWall", 10):
        assert_refused(shell.run(*question, "--refresh"), "at most 10 min")
    assert shell.run(*question).stdout == "short\n"
    with limited(cluster, "MaxWall", 10):
        assert shell.ask("wait", job, "--refresh")["jobs"][0]["status"] == "never"
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now+2hours")  # Slurm keeps its old reason until then.
    assert shell.ask("wait", job)["jobs"][0]["status"] == "begin time"
    assert_refused(shell.run(*question, "--mem=1T"), "a node there has at most")
    shell.take_calls()
    assert_refused(shell.run(*question, "--mem=1T"))
    assert "sacctmgr" not in shell.take_calls()  # No limit could change that.


def test_a_heterogeneous_job_has_one_start_when_all_its_parts_fit(cluster, shell, tmp_path):
    occupy(cluster, "--partition=gpu", "--gpus=a100:4", "--time=4:00:00")
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH -c 2 -t 5\n#SBATCH hetjob\n#SBATCH -p gpu -G a100:1\n")
    assert waits_s(shell.ask("would", script, "--partition=short"), "offers")[0] > BLOCKED_S
    job = cluster.submit("--cpus-per-task=2", "--time=5", ":", "--partition=gpu", "--gpus=a100:1")
    for ids in ([], [job], [f"{job}+0"]):
        answer = shell.ask("wait", *ids)
        (whole,) = answer["jobs"]
        assert (whole["job"], whole["tasks"], whole["last_start"]) == (ids[0] if ids else job, 1, None)
        assert waits_s(answer)[0] > BLOCKED_S
    assert shell.ask("finish", job)["jobs"][0]["finish"]["time"] > whole["start"]["time"]

    script.write_text("#!/bin/sh\n#SBATCH -t 5\n#SBATCH hetjob\n#SBATCH -p gpu -G a100:5\n")
    assert_refused(shell.run("would", script, "--best"), "part 1", "only 4 a100 GPUs")
    script.write_text("#!/bin/sh\n#SBATCH -t 5\n#SBATCH hetjob\n#SBATCH -p long\n")
    assert_refused(shell.run("would", script, "--best", "--partition=long"), "only 1 node")  # Parts share no node.


def test_a_job_that_will_miss_its_deadline_is_told_so_and_then_that_it_did(cluster, shell):
    occupy(cluster, "--nodes=2", "--exclusive", "--time=30")
    safe, doomed = (cluster.submit("--time=1", f"--deadline=now+{after}") for after in ("2days", "100"))
    kept, dropped = shell.ask("wait", safe, doomed)["jobs"]
    assert kept["drop_chance"] < 0.05 < 0.5 < dropped["drop_chance"]
    assert (kept["start"] is not None, dropped["start"]) == (True, None)
    assert "chance that Slurm drops it" in shell.run("wait", doomed).stdout

    cluster.run("scontrol", "update", f"JobId={doomed}", "Deadline=now+62")
    cluster.wait_for_state(doomed, "DEADLINE")
    (dropped,) = shell.ask("wait", doomed)["jobs"]
    assert (dropped["status"], dropped["started"]) == ("deadline", None)
    assert "Slurm dropped it" in dropped["why"]


def test_a_suspended_job_has_no_finish_until_it_is_resumed(cluster, shell):
    job = occupy(cluster, "--time=10", user="games")
    cluster.run("scontrol", "suspend", job)
    (suspended,) = shell.ask("finish")["jobs"]
    assert (suspended["job"], suspended["status"], suspended["finish"]) == (job, "suspended", None)
    cluster.run("scontrol", "resume", job)
    (resumed,) = shell.ask("finish")["jobs"]
    assert (resumed["status"], resumed["started"]) == ("running", suspended["started"])
    assert resumed["finish"]["time"] > resumed["started"]


def test_shards_and_whole_gpus_compete(cluster, shell):
    assert_refused(shell.run("would", "--gres=shard:5", "--best"), "at most 4 GPU shards")
    question = ("would", "--partition=gpu", "--gres=shard:1")
    assert waits_s(shell.ask(*question), "offers")[0] < BLOCKED_S
    for _ in range(2):
        occupy(cluster, "--partition=gpu", "--gres=shard:4", "--time=4:00:00")
    cluster.submit("--partition=gpu", "--gpus=v100:1")
    assert waits_s(shell.ask("wait"))[0] > BLOCKED_S
    assert waits_s(shell.ask(*question), "offers")[0] > BLOCKED_S


def test_a_job_holds_whole_cores(cluster, shell):
    occupy(cluster, "--partition=long", "--cpus-per-task=4", "--time=4:00:00")
    question = ("would", "--partition=long", "--cpus-per-task=3")
    assert waits_s(shell.ask(*question), "offers")[0] < BLOCKED_S
    assert waits_s(shell.ask(*question, "--hint=nomultithread"), "offers")[0] > BLOCKED_S
    # Of three jobs of one CPU, the four that are free hold only two.
    array = cluster.submit("--partition=long", "--array=1-3", "--time=4:00:00", "--begin=now+100")
    answer = shell.ask("wait", f"{array}_2", f"{array}_3", "--model=plan")
    second, third = waits_s(answer)
    assert second < 180 < 3600 < third


def test_finish_counts_how_an_arrays_tasks_ended(cluster, shell):
    script = "--wrap=case $SLURM_ARRAY_TASK_ID in 1|2) exit 0;; 3) exit 1;; *) exec sleep 600;; esac"
    array = cluster.run("sbatch", "--parsable", "--output=/dev/null", "--array=1-8%1", script, user="games").strip()
    cluster.wait_for_state(f"{array}_4", "RUNNING")
    assert shell.ask("finish", array)["jobs"][0]["outcomes"] == {"completed": 2, "failed": 1}
    cluster.run("scancel", f"{array}_[5-8]")
    cluster.run("scontrol", "update", f"JobId={array}_4", "EndTime=now")
    cluster.wait_for_state(f"{array}_4", "TIMEOUT")
    wait_until(lambda: "CANCELLED" in cluster.run("sacct", "--allocations", f"--jobs={array}"), "the records")
    (ended,) = shell.ask("finish", array, "--refresh")["jobs"]
    assert (ended["status"], ended["tasks"]) == ("failed", 8)
    assert "2 completed, 1 failed, 1 timed out, 4 cancelled" in shell.run("finish", array).stdout


def test_variables_clusters_and_lists_of_qos_count_as_for_sbatch(cluster, shell):
    assert_refused(shell.run("would", "--best", SBATCH_QOS="limited", SBATCH_TIMELIMIT="25"), "at most 20 min")
    assert offer(shell, "-p", "short", "--time=5", SBATCH_TIMELIMIT="25")["limit_s"] == 300
    assert shell.ask("would", "--clusters=loopback")["system"] == "loopback"
    assert_refused(shell.run("would", "--clusters=elsewhere"), "elsewhere")
    for cpus, takes in ((6, False), (2, cluster.is_newest)):
        either = ("--qos=limited,normal", f"--cpus-per-task={cpus}")
        assert (sbatch_takes(cluster, *either), shell.run("would", *either).returncode == 0) == (takes, takes)
    if cluster.is_newest:
        assert shell.ask("wait")["jobs"][0]["status"] == "begin time"


def test_only_a_partition_below_another_may_be_preempted(shell):
    offers = shell.ask("would", "--partition=urgent,short,long")["offers"]
    assert {one["partition"] for one in offers if one["caution"]} == {"short"}


def test_jobs_are_chosen_as_in_squeue_and_like_reasons_are_given_once(cluster, shell):
    occupy(cluster, "--nodes=2", "--exclusive", "--time=20")
    mine = [cluster.submit("--cpus-per-task=4", "--job-name=fit") for _ in range(14)]
    other = cluster.submit("--partition=long", user="mail")
    for options, expected in {
        "--user=mail": [other],
        "--account=physics": mine,
        "--partition=long,gpu": [other],
        "--user=games,mail --partition=short": mine,
    }.items():
        assert [job["job"] for job in shell.ask("wait", *options.split())["jobs"]] == expected
    assert shell.run("wait", "--user=news").stdout == "There are no such pending jobs.\n"
    table, reasons = shell.run("wait", "--why").stdout.split("\n\n", 1)
    assert [line.split()[1] for line in table.splitlines()] == ["NAME", *["fit"] * 14]
    assert len(reasons.splitlines()) < 25


def test_would_forecasts_an_array_and_names_a_request_that_finishes_sooner(cluster, shell):
    wide, throttled = (offer(shell, "--partition=short", f"--array={tasks}") for tasks in ("1-16", "1-16%1"))
    assert throttled["start"]["time"] < wide["start"]["time"] + 30
    assert throttled["finish"]["high"] > throttled["last_start"]["high"] > wide["finish"]["high"]
    assert "last task" in shell.run("would", "--array=1-16").stdout
    assert "No advice: it would start within 5 min" in shell.run("would", "--why").stdout

    window = ("ReservationName=repairs", "StartTime=now", "Duration=120", "Users=root", "Nodes=g1")
    cluster.run("scontrol", "create", "reservation", *window)
    try:
        (other,) = shell.ask("would", "--gpus=a100:1")["alternatives"]
        none = shell.run("would", "--gpus=a100:3", "--why").stdout
    finally:
        cluster.run("scontrol", "delete", "ReservationName=repairs")
    assert (other["field"], other["value"], other["sooner_s"] > 6000) == ("gpu_type", "v100", True)
    assert "it would not finish clearly sooner with GPU type v100 or QOS limited" in none


def test_stats_and_another_model_need_no_file(cluster, shell):
    job = cluster.submit(run_s=0)
    cluster.wait_for_state(job, "COMPLETED")
    assert shell.ask("stats")["source"] == "cluster loopback"
    assert shell.ask("would", "--model=plan")["offers"][0]["start"]
    assert_refused(shell.run("wait", "--model=best"), "choose from default, karnak", exit_code=2)


CHOICES = {
    "time": ["5", "20", "21", "45", "46", "90", "4:00:00", "3-0"],
    "nodes": ["1", "2", "3", "1-2"],
    "ntasks": ["1", "2", "4", "9", "16"],
    "cpus-per-task": ["1", "2", "3", "5", "8"],
    "mem": ["1000", "7000", "16000", "17G"],
    "mem-per-cpu": ["500", "2000", "3000", "5000"],
    "gpus": ["1", "2", "3", "a100:4", "v100:3", "6"],
    "gres": ["gpu:1", "gpu:a100:2", "gpu:v100:3", "shard:4", "shard:9"],
    "constraint": ["intel", "amd", "intel&nvlink", "intel|amd"],
    "qos": ["normal", "limited", "small", "wide", "few"],
    "account": ["physics", "biology", "root"],
    "array": ["1-4", "1-6%2", "60001"],
    "hint": ["nomultithread"],
}
RIVALS = ({"mem", "mem-per-cpu"}, {"gpus", "gres"})


def drawn_requests(count):
    draw = random.Random(15)
    while count:
        options = {name: draw.choice(CHOICES[name]) for name in draw.sample(list(CHOICES), draw.randint(1, 4))}
        if not any(pair <= options.keys() for pair in RIVALS):
            count -= 1
            partitions = ["gpu", "capped", "narrow"]
            partitions += [] if options.keys() & RIVALS[1] else ["short", "long", "urgent"]
            yield options | {"partition": draw.choice(partitions)}


def test_a_request_fits_exactly_when_sbatch_takes_it(cluster):
    slurm = Slurm(cluster.run_for_jobcast)
    settings = slurm.settings()
    index = ClusterIndex(slurm.snapshot(settings, slurm.policies(settings)))

    def verdict(options):
        try:
            request = replace(slurm.parse_request(None, options).request, user="news", groups=frozenset())
            check_request(index.cluster, request)
        except UsageError as error:
            return str(error)
        (outcome,) = place_everywhere(index, request)
        return "fits" if isinstance(outcome, Placement) else str(outcome.reason)

    def starts(flags):
        job = cluster.submit(*flags, user="news")
        with suppress(TimeoutError):
            return wait_until(lambda: "RUNNING" in cluster.field(job, "State"), "a start", patience_s=2.5)
        return False

    taken, wrong = 0, []
    for options in drawn_requests(300):
        flags = [f"--{name}={value}" for name, value in options.items()]
        said, takes = verdict(options), sbatch_takes(cluster, *flags, user="news")
        if takes:
            cluster.run("scancel", "--user=news")
        if takes and said != "fits":  # sbatch takes a few that no set of nodes can run.
            takes = starts(flags)
            cluster.cancel_all()
        taken += takes
        if (said == "fits") != takes:
            wrong.append(f"{' '.join(flags)}: {said}")
    assert not wrong, "\n".join(wrong)
    assert 100 <= taken <= 200
