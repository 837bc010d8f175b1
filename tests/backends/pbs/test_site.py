"""The commands of a login node, on a recorded OpenPBS. Right values come from what was done to it."""

import io
import json
import os
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from jobcast.backends import local_scheduler
from jobcast.client.feed_reports import Report, encode_report
from jobcast.runtime import zstd
from tests.support.command import assert_refused
from tests.support.pbs_site import HISTORY, JOBS, LOG, ME, NODES, QUEUES, RECORDING, SERVER, PbsSite, recorded_reply


@pytest.fixture
def site(tmp_path):
    return PbsSite(tmp_path, "moment1")


def snapshot(site):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in site.variables.items():
            patch.setenv(name, value)
        pbs = local_scheduler()
    settings = pbs.settings()
    return pbs.snapshot(settings, pbs.policies(settings))


def jobs_of(answer):
    return {job["job"].removesuffix(".pbs1"): job for job in answer["jobs"]}


def offers_of(site, *arguments):
    return {offer["queue"]: offer for offer in json.loads(site.run("would", *arguments, "--json").stdout)["offers"]}


@pytest.mark.parametrize(
    ("moment", "counts", "free_cpus"),
    [
        ("moment1", {"running": 7, "queued": 14, "held": 5, "waiting": 1}, [0, 0, 0, 4]),
        ("moment2", {"running": 8, "queued": 9, "held": 4, "waiting": 1}, [0, 0, 2, 4]),
        ("moment2-private", {"running": 3, "queued": 4, "held": 3}, [0, 0, 2, 4]),
        ("moment4", {"running": 4, "queued": 5, "held": 1, "suspended": 1}, [0, 2, None, 4]),
        ("drained", {}, [8, 8, 8, 8]),
    ],
)
def test_each_moment_has_its_counts_and_free_cpus(tmp_path, moment, counts, free_cpus):
    cluster = snapshot(PbsSite(tmp_path, moment))

    def kind(job):
        if job["state"] == "running":
            return "suspended" if job["suspended"] else "running"
        if job["blocker"] == "begin time":  # PBS calls a job that waits for its reservation queued.
            return "queued" if job["reservation"] else "waiting"
        return "queued" if job["blocker"] == "queued" else "held"

    assert Counter(kind(job) for job in cluster.queue.to_dicts() if job["end"] is None) == counts
    assert [node.hardware.cpus - node.busy_cpus if node.up else None for node in cluster.nodes] == free_cpus
    assert cluster.now == pytest.approx(int(RECORDING[f"{moment}/epoch.txt"]), abs=2)
    assert cluster.hides_jobs == (moment == "moment2-private")


def test_times_are_right_whether_or_not_qstat_takes_the_zone_that_it_is_given(site):
    in_chicago = snapshot(site)
    for command in (JOBS, "pbs_rstat -f"):
        site.answer(command, site.text(command).replace("Tue Dec 29 22:", "Wed Dec 30 04:").replace("29 03:", "29 09:"))
    in_utc = snapshot(site)
    assert_frame_equal(in_utc.queue, in_chicago.queue)
    assert in_utc.queue.filter(job="5.pbs1")["start"].item() == 1798534905
    assert [one.start for one in in_utc.reservations] == [one.start for one in in_chicago.reservations]
    assert [one.start for one in in_utc.reservations] == [1798535333, 1798603200]


@pytest.mark.parametrize(
    ("moment", "starts"),
    [
        ("moment1", {"8": 453, "9": 56, "10[10]": 53, "11": 6, "13": 205, "20": 333}),
        ("moment2", {"8": 453, "9": 56, "10[10]": 53, "13": 205, "20": 333}),
        ("moment4", {"8": 453, "35": 515, "43": 561}),
    ],
)
def test_intervals_hold_the_true_starts(tmp_path, moment, starts):
    site = PbsSite(tmp_path, moment)
    if moment == "moment4":  # These starts needed n3, which came back a minute later. That cannot be foreseen.
        site.change(NODES, "n3", state="free")
    jobs = jobs_of(site.ask("wait", *starts, "--confidence", "99"))
    for job, start_s in starts.items():
        assert jobs[job]["start"]["low"] <= 1798535000 + start_s <= jobs[job]["start"]["high"], job


def test_each_job_has_its_status_in_pbs_words(site):
    jobs = jobs_of(site.ask("wait", "8,11.pbs1", "12", "13", "14", "20", "10[]"))
    assert [job["status"] for job in jobs.values()] == [
        *("queued", "dependency", "held", "begin time", "never", "begin time", "queued")
    ]
    assert (jobs["8"]["scheduler_start"], jobs["8"]["slurm_start"], jobs["10[]"]["tasks"]) == (*[1798535453] * 2, 8)
    assert "at most 8 CPUs" in jobs["14"]["why"]
    assert jobs["13"]["start"]["low"] >= 1798535203
    assert jobs["20"]["start"]["time"] == pytest.approx(1798535333, abs=30)
    assert jobs["10[]"]["last_start"]["time"] > jobs["10[]"]["start"]["time"] + 30  # Two run at once.
    commands = [["wait", "--why"], ["finish", "5", "10"], ["would", "--why", "-t", "1h", "--cpus", "24"], ["doctor"]]
    text = "".join(result.stdout + result.stderr for result in (site.run(*command) for command in commands))
    assert "PBS SAYS" in text
    assert not re.search("slurm|partition|qos|time limit", text, re.IGNORECASE)
    assert not re.search(r"(\d\d:\d\d) to \1", text)


def test_an_offline_node_stalls_a_job_that_pbs_says_can_never_run(site):
    site.move_to("moment4")
    jobs = jobs_of(site.ask("wait", "8", "14", "43"))
    assert jobs["8"]["scheduler_reason"].startswith("Can Never Run")
    assert [job["status"] for job in jobs.values()] == ["stalled", "never", "queued"]
    site.change(NODES, "n3", state="free")
    assert site.ask("wait", "8")["jobs"][0]["start"]["low"] >= 1798535353


@pytest.mark.parametrize(
    ("user", "number", "reason"),
    [
        ("ada", 0, "the queue allows at most 3 min"),
        ("bob", 1, "the queue is for other users"),
        ("ada", 2, "the queue allows at most 1 h"),
        ("ada", 3, "there is no queue 'debug'"),
        ("bob", 4, "the site allows a job at most 100 subjobs"),
        ("ada", 5, "line 2: PBS's job-name takes a name of letters"),
    ],
)
def test_what_qsub_refused_is_refused(tmp_path, user, number, reason):
    reply, site = json.loads(RECORDING["replies/qsub-refused.json"])[number], PbsSite(tmp_path, "moment1", user)
    assert reply["user"] == user
    directives = reply["command"].removeprefix("qsub ").partition(" -- ")[0]
    for _ in ("first", "with a cache"):
        result = site.run("would", site.script("job.pbs", f"#!/bin/sh\n#PBS {directives}\nsleep 10\n"))
        assert result.returncode
        assert reason in result.stdout + result.stderr


def test_every_script_that_ran_is_offered_the_queue_that_it_ran_in(site):
    ran = dict(re.findall(r";E;.* jobname=(\w+) queue=(short|long|gpu) ", LOG))
    names = ran.keys() & {path.removeprefix("scripts/").removesuffix(".pbs") for path in RECORDING}
    assert len(names) > 20
    for name, queue in ((name, ran[name]) for name in sorted(names)):
        offer = offers_of(site, site.script(f"{name}.pbs"))[queue]
        assert offer["start"], name
        assert "#PBS -q" in RECORDING[f"scripts/{name}.pbs"] or f"would send it to {queue}" in offer["reasons"][-1]


@pytest.mark.parametrize(
    ("resources", "why_not"),
    [
        ("select=3:ncpus=6+3:ncpus=2", None),
        ("select=3:ncpus=6+1:ncpus=4", "its chunks do not fit"),
        ("select=4:ncpus=2", None),
        ("select=4:ncpus=2,place=scatter", "only 3 nodes"),
        ("select=2:ncpus=5,place=pack", "only 8 CPUs on 1 node"),
        ("select=4:mem=17gb", "its chunks do not fit"),
        ("select=1:ncpus=1:ngpus=1", "no node there has GPUs"),
        ("select=1:arch=sparc", "no node there matches arch=sparc"),
        ("select=1:arch=linux:unheard_of=x", None),
    ],
)
def test_chunks_are_fitted_to_the_nodes_that_a_queue_reaches(site, resources, why_not):
    unavailable = offers_of(site, "-q", "long", "-l", resources)["long"]["unavailable"]
    assert unavailable is None if why_not is None else why_not in unavailable


def test_a_forecast_allows_for_run_limits_exclusive_nodes_and_reservations(tmp_path):
    site = PbsSite(tmp_path, "moment1", "bob")  # He has three jobs running in short, and g1 has four free CPUs.
    small = ("-q", "short", "-l", "walltime=30")
    assert "a limit on the user" in offers_of(site, *small)["short"]["reasons"][0]
    site.change(QUEUES, "short", max_run="[u:PBS_GENERIC=3],[u:" + ME + "=99]")
    now = 1798534926
    assert offers_of(site, *small)["short"]["start"]["time"] <= now
    assert offers_of(site, *small, "-l", "select=4,place=scatter:excl")["short"]["start"]["time"] > now + 60
    assert offers_of(site, "-q", "S4")["S4"]["start"]["low"] >= 1798603200
    assert list(offers_of(site)) == ["short", "long", "gpu"]


def test_a_full_queue_refuses_a_job(site):
    site.change(QUEUES, "gpu", max_queued="[u:PBS_GENERIC=2]")
    assert "at most 2" in offers_of(site, site.script("train2.pbs"))["gpu"]["unavailable"]


def test_a_queue_that_only_a_route_reaches_is_offered_as_that_route(site):
    site.change(QUEUES, "long", from_route_only="True")
    assert site.run("would", "--walltime", "10m", "--best").stdout == "submit\n"
    assert "only from a routing queue" in offers_of(site, "-q", "long")["long"]["unavailable"]


@pytest.mark.parametrize(
    ("users", "admitted"),
    [(f"{ME}@*.org", True), (f"+,-{ME}", False), ("+,-eve", True), ("-eve", False), (None, False)],
)
def test_access_lists(site, users, admitted):
    site.change(QUEUES, "gpu", acl_users=users)
    assert snapshot(site).partitions["gpu"].users.admits(ME) == admitted


def test_vnodes_make_one_host_and_a_node_may_belong_to_one_queue(site):
    host = {"host": "big", "Qlist": "long"}
    site.change(NODES, "big", state="free", queue="long", resources_available=host | {"ncpus": 0, "mem": "0kb"})
    for name, state in (("big[0]", "job-exclusive"), ("big[1]", "free")):
        sizes = {"resources_available": host | {"ncpus": 6, "mem": "8gb"}, "resources_assigned": {"ncpus": 1}}
        site.change(NODES, name, state=state, queue="long", **sizes)
    cluster = snapshot(site)
    (big,) = (node for node in cluster.nodes if "long" in node.partitions)
    assert (big.name, big.hardware.cpus, big.hardware.memory_mb, big.busy_cpus) == ("big", 12, 16384, 12)
    assert site.ask("wait", "14")["jobs"][0]["status"] == "queued"


def test_a_job_holds_all_of_a_node_that_is_not_shared(site):
    site.change(NODES, "g1", sharing="force_exclhost")
    assert snapshot(site).queue.filter(job="7.pbs1").select("cpus", "allocated_cpus").row(0) == (4, 8)


def test_no_jobs_is_an_empty_queue_only_when_the_server_says_so(site):
    site.move_to("drained")
    assert site.run("wait").stdout == "You have no pending jobs.\n"
    down = recorded_reply("server-down", "qstat -f -F json")
    site.answer_as(JOBS, down | {"exit": 0})  # As behind a site's wrapper.
    assert_refused(site.run("wait"), "cannot connect to server pbs1")
    site.stop_server()
    assert_refused(site.run("wait"), "cannot connect to server pbs1")
    assert site.run("doctor").returncode == 1
    site.move_to("moment2-private")
    assert_refused(site.run("wait", "5"), "hides other people's jobs")
    assert_refused(site.run("wait", "8.elsewhere"), "no job 8.elsewhere")


def test_history_that_was_turned_off_meanwhile_is_not_taken_for_none(site):
    site.move_to("drained")
    site.answer_as(HISTORY, recorded_reply("history-off", HISTORY))
    assert "not configured to maintain job history" in site.run("doctor").stdout
    site.move_to("drained")
    assert site.ask("finish", "15")["jobs"][0]["status"] == "timeout"


def test_without_history_it_keeps_what_it_sees(site):
    site.turn_history_off()
    assert "turn job_history_enable on" in site.run("doctor").stdout
    site.move_to("moment4")
    site.turn_history_off()
    assert [job["started"] for job in site.ask("finish", "5", "10[2]")["jobs"]] == [1798534905, 1798534908]
    assert_refused(site.run("finish", "28"), "only the jobs that jobcast has seen")
    assert not [call for call in site.take_calls() if "-x" in call]


def test_history_tells_how_each_job_ended_in_one_call(site):
    site.move_to("drained")
    jobs = jobs_of(site.ask("finish", "5", "15", "16", "10[4]", "37", "17", "39[14]"))
    assert [job["status"] for job in jobs.values()] == ["completed", "timeout", "failed", "failed", *["cancelled"] * 3]
    assert [job for job in jobs if jobs[job]["started"] is None] == ["17", "39[14]"]
    assert site.take_calls() == [SERVER, JOBS, NODES, "pbs_rstat -f", QUEUES, HISTORY]
    site.ask("finish", "5")
    assert HISTORY not in site.take_calls()


def test_a_very_long_history_is_not_asked_for(site):
    site.change(SERVER, "pbs1", total_jobs=10**6)
    assert "too long to ask for" in site.run("doctor").stdout
    assert HISTORY not in site.take_calls()


def test_accounting_logs_are_found_and_followed_as_they_grow(site):
    (log := site.folder / "home/server_priv/accounting/20261229").parent.mkdir(parents=True)
    log.with_name("20261228").touch()
    (site.folder / "pbs.conf").write_text(f"PBS_SERVER=pbs1\nPBS_HOME={site.folder}/home\n")
    for moment, end, job, status in (
        ("moment2", LOG.index(";S;9.") + 40, "2", "cancelled"),
        ("drained", None, "28", "completed"),
    ):
        site.move_to(moment)
        site.turn_history_off()
        log.write_text(LOG[:end])
        os.utime(log, (0, int(RECORDING[f"{moment}/epoch.txt"])))
        assert site.ask("finish", job)["jobs"][0]["status"] == status
    (history,) = (check for check in site.ask("doctor")["findings"] if check["subject"] == "History")
    assert (history["verdict"], history["seen"].split()[0]) == ("ok", "52")


def test_environments_are_neither_stored_nor_sent(site):
    assert "PBS_O_HOME" in site.text(JOBS)
    site.run("doctor")
    sent = zstd.ZstdFile(io.BytesIO(encode_report(Report(snapshot(site))))).read()
    for data in (sent, *(path.read_bytes() for path in (site.folder / "cache").iterdir())):
        assert not re.search(b"PBS_O_|Troms|/home/", data)


BAD_VALUES = [
    "005",
    "1e999",
    "nan",
    "-inf",
    "0x1F",
    "1.",
    '"a"b"',
    '"C:\\new\\dir"',
    '"x\\"',
    '"a\tb"',
    '"\udcff"',
    '"a\nb"',
]


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    site = PbsSite(tmp_path_factory.mktemp("site"), "moment1")
    return site, site.text(JOBS), snapshot(site).queue


@given(
    st.sampled_from(BAD_VALUES),
    st.sampled_from(["PBS_O_HOST", "ZIP", "Submit_arguments", "Submit_Host"]),
    st.booleans(),
)
def test_invalid_json_in_fields_that_are_not_needed_changes_nothing(unchanged, value, field, is_repeated):
    site, text, queue = unchanged
    line = rf'(\t+"{field}":\t).*?(,?)\n'
    bad = re.sub(line, lambda found: f"{found[1]}{value},\n" * is_repeated + f"{found[1]}{value}{found[2]}\n", text)
    site.answer(JOBS, bad)
    assert_frame_equal(snapshot(site).queue, queue)


def test_a_name_that_looks_like_a_number_stays_as_written(site):
    text = site.text(JOBS).replace('"mpi16"', "007").replace('"prep"', "1.10")
    site.answer(JOBS, text.replace('"lab \\"x\\" 7"', '"lab "x" 7"'))
    queue = snapshot(site).queue
    assert (queue["name"][:2].to_list(), queue.filter(job="19.pbs1")["account"].item()) == (
        ["007", "1.10"],
        'lab "x" 7',
    )


def test_a_reply_that_is_cut_is_an_error_and_a_job_that_is_odd_is_a_note(site):
    site.change(JOBS, "18.pbs1", ctime="yesterday")
    assert "18.pbs1, for which jobcast expected a time" in site.run("wait").stderr
    site.answer(JOBS, site.text(JOBS)[:9000])
    assert_refused(site.run("wait"), "cannot read the output of qstat")


def test_a_finished_array_is_explained_from_history_or_else_from_the_log(site):
    site.move_to("drained")
    remembered = site.run("explain", "pbs:10", "--config", site.folder / "next.pbs").stdout
    assert "10 tasks in 1 job took 3 min 15 s; 1 task failed" in remembered
    assert "a higher % in -J" in remembered
    assert "# In its select: " in (site.folder / "next.pbs").read_text()
    assert_refused(site.run("explain", "pbs:14"), "no job 14 that has started")
    site.turn_history_off()
    assert_refused(site.run("explain", "pbs:10"), "not configured to maintain job history")
    log = site.script("20261229", LOG)
    assert (
        "took 3 min 15 s; 1 task failed"
        in site.run("explain", "pbs:10[]", JOBCAST_ACCOUNTING_LOGS=str(site.folder)).stdout
    )
    assert "1 task stood suspended" in " ".join(site.run("explain", log).stdout.split())
