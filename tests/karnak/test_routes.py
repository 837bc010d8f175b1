"""Karnak's routes as its old clients use them, and the k-commands."""

import http.client
import re
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast import Client
from jobcast.core.errors import UsageError
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.statuses import JobMeans, JobStatistics
from jobcast.karnak import documents, formats, questions
from tests.support.readers import epoch, k_command, karnak_xml
from tests.support.web import HELD, PENDING, RUNNING, WAITING_JOBS, serving

INSTANT = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
HMS = r"\d{2,}:\d\d:\d\d"
PLACES = [("oak", "short"), ("ash", "long"), ("elm", "long"), ("oak", "long")]


def tags(element):
    return [child.tag for child in element]


def xml_question(extra="", places=PLACES):
    locations = "".join(f"<Location system='{system}' queue='{queue}'/>" for system, queue in places)
    sizes = "<Processors>2</Processors><RequestedWallTime units='minutes'>150</RequestedWallTime>"
    return f"<Predictions xmlns='{formats.NAMESPACE}'>{sizes}{locations}{extra}</Predictions>"


def predict(web, path, body, media_type="text/xml", **headers):
    posted = web.post(f"/karnak/{path}/prediction/", content=body, headers={"Content-type": media_type, **headers})
    assert posted.status_code == 200, posted.text
    return web.get(posted.text)


def test_a_system_ends_with_its_total_and_a_quiet_one_has_no_counts(web):
    summaries = {one.findtext("Name"): one[1] for one in karnak_xml(web.get("/karnak/system/status.xml").text)}
    assert tags(summaries["oak"]) == ["NumRunningJobs", "NumWaitingJobs", "UsedProcessors"]
    assert tags(summaries["quiet"]) == tags(summaries["new"]) == []
    *queues, total = karnak_xml(web.get("/karnak/system/oak/status.xml").text).findall("Queue")
    assert (total.findtext("Name"), total.findtext(".//NumWaitingJobs")) == ("all_jobs", str(WAITING_JOBS))
    assert sum(int(queue.findtext(".//NumWaitingJobs")) for queue in queues) == WAITING_JOBS


def test_a_status_page_says_why_counts_are_unknown_and_has_no_mean_of_no_jobs(url, web):
    for path in ("status", "quiet/status", "quiet/queue/all_jobs/summary"):
        assert "Nothing has been heard from quiet since <time" in web.get(f"/karnak/system/{path}.html").text
    assert "no figures for new yet" in web.get("/karnak/system/status.html").text
    client, none = Client(url), JobMeans(0, 0, 0, 0)
    idle = replace(client.statistics("oak"), job_statistics=(JobStatistics(0, 1, none, none),) * 4)
    system = next(each for each in client.systems() if each.name == "oak")
    page, text = (documents.one_queue(system, idle, is_page=each) for each in (True, False))
    assert (page.parts[-1].rows[0][-1], text.parts[-1].rows[0][-1]) == ("-", "00:00:00")


def test_a_queue_has_four_windows_of_statistics(web):
    queue = karnak_xml(web.get("/karnak/system/oak/queue/all_jobs/summary.xml").text).find("Queue")
    assert queue.findtext("Name") == "all_jobs"
    windows = queue.findall("JobStatistics")
    assert [epoch(one.get("end")) - epoch(one.get("start")) for one in windows] == [3600, 14400, 86400, 604800]
    started, completed = windows[-1]
    assert tags(started) == ["NumJobs", "MeanProcessors", "MeanRequestedRunTime", "MeanWaitTime"]
    assert tags(completed)[-1] == "MeanRunTime"
    assert re.fullmatch(rf"[1-9]\d* \d+ {HMS} {HMS}", " ".join(child.text for child in started))


@pytest.mark.parametrize("generation", ["", "starttime/", "v2/waittime/"])
def test_all_waiting_jobs_are_listed(web, generation):
    path = f"/karnak/{generation}system/oak/job/waiting"
    waiting = karnak_xml(web.get(f"{path}.xml").text).find("WaitingJobs")
    assert re.fullmatch(INSTANT, waiting.get("time"))
    assert len(waiting) == len(web.get(f"{path}.json").json()["System"]["WaitingJobs"]["Job"]) == WAITING_JOBS
    assert tags(waiting[0]) == ["Identifier", "SubmitTime", "Processors", "RequestedWallTime"]
    first_link = re.search(r'href="([^"]+/prediction/[^"]+)"', web.get(f"{path}.html").text)[1]
    assert f"Job {waiting[0][0].text} on oak" in web.get(first_link).text


@pytest.mark.parametrize("generation", ["", "v2/starttime/"])
def test_a_queued_job_has_the_apis_start_and_an_interval_that_follows_the_confidence(web, generation):
    path = f"/karnak/{generation}system/oak/job/{PENDING}/prediction/starttime.xml"
    usual, narrow = (karnak_xml(web.get(path, params=query).text) for query in ({}, {"confidence": 20}))
    job = ["System", "Queue", "Identifier", "SubmitTime", "Processors", "RequestedWallTime"]
    assert tags(usual) == [*job, "StartTime", "ConfidenceInterval"]
    start = web.get(f"/api/v1/systems/oak/jobs/{PENDING}").json()["start"]["time"]
    assert epoch(usual.findtext("StartTime")) == pytest.approx(start, abs=2)
    assert (usual[5].text, usual[5].attrib, usual[-1].attrib) == ("60.0", {}, {"units": "minutes", "confidence": "90"})
    assert int(narrow[-1].text) < int(usual[-1].text)


def test_started_and_held_jobs_have_no_interval(web):
    path = "/karnak/system/oak/job/{}/prediction/waittime.{}".format
    started = karnak_xml(web.get(path(RUNNING, "xml")).text)
    assert (started[-1].tag, float(started[-1].text)) == ("WaitTime", 0)
    assert "±0\n" in web.get(path(RUNNING, "txt")).text
    assert "±unknown" in web.get(path(HELD, "txt")).text
    assert "holds it" in karnak_xml(web.get(path(HELD, "xml")).text).findtext("Error")


@pytest.mark.parametrize(
    ("path", "word"),
    [
        ("system/ash/status.{}", "ash"),
        ("system/x.teragrid.org/status.{}", "x.xsede.org"),
        ("system/oak/queue/huge/summary.{}", "huge"),
        ("system/oak/job/404/prediction/waittime.{}", "404"),
        (f"system/oak/job/{PENDING}/prediction/waittime.{{}}?confidence=99", "10 to 95"),
        ("v2/waittime/prediction/1767225600123.{}", "no such prediction"),
    ],
)
def test_errors_come_with_status_200_in_the_form_that_was_asked_for(web, path, word):
    replies = {form: web.get(f"/karnak/{path.format(form)}") for form in ("txt", "xml", "json", "html")}
    assert {reply.status_code for reply in replies.values()} == {200}
    media_types = [reply.headers["content-type"].partition(";")[0] for reply in replies.values()]
    assert media_types == ["text/plain", "text/xml", "application/json", "text/html"]
    assert karnak_xml(replies["xml"].text).tag == "Error"
    assert word in replies["json"].json()["Error"] == replies["txt"].text.removesuffix("\n")


def test_the_two_steps_work_on_one_connection_and_from_another_process(url, service):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    body = "processors 2\nrequestedWallTime 02:30:00\nconfidence 80\nlocation oak short\n"
    connection.request("POST", "/karnak/waittime/prediction/", body, {"Content-type": "text/plain"})
    path = connection.getresponse().read().decode()
    assert re.fullmatch(r"/karnak/waittime/prediction/[\w-]+\.txt", path)
    connection.request("GET", path)
    assert "2 processing cores for 2 hours and 30 minutes" in connection.getresponse().read().decode()
    connection.close()
    with serving(service) as other:
        connection = http.client.HTTPConnection(other.removeprefix("http://"))
        connection.request("GET", path)
        assert b"80% Confidence" in connection.getresponse().read()
        connection.close()


def test_the_first_generation_keeps_the_order_and_the_second_sorts(web):
    first = karnak_xml(predict(web, "starttime", xml_question()).text)
    assert tags(first) == ["Processors", "RequestedWallTime", "Confidence", "SubmitTime", *["Location"] * 4]
    assert [(one.get("system"), one.get("queue")) for one in first[4:]] == PLACES
    assert (tags(first[4]), tags(first[5])) == (["StartTime", "Confidence"], ["Error"])
    assert epoch(first.findtext("SubmitTime")) == pytest.approx(time.time(), abs=60)
    *served, failed = karnak_xml(predict(web, "v2/waittime", xml_question("<Format> Raw </Format>")).text)[4:]
    waits = [float(one.findtext("WaitTime")) for one in served]
    assert (waits, served[0].get("system"), failed.get("system")) == (sorted(waits), "elm", "ash")


@pytest.mark.parametrize(
    ("extra", "sizes"),
    [
        ("", {"Fast": 2, "Medium": 1, "Slow": 1}),
        ("<Format>group</Format><NumGroups>1</NumGroups><Labels/>", {"1": 2, "2": 1, "3": 1}),
        ("<Format>LabeledGroup</Format><Labels>a,b,c,d</Labels>", {"a": 2, "b": 1, "c": 0, "d": 1}),
    ],
)
def test_like_waits_share_a_group_and_failures_are_in_the_last(web, extra, sizes):
    places = [("oak", "long"), ("ash", "long"), ("elm", "long"), ("elm", "short")]
    root = karnak_xml(predict(web, "v2/starttime", xml_question(extra, places)).text)
    assert {group.get("Label"): len(group) for group in root.findall("Group")} == sizes
    assert root.findtext(".//Error").startswith("long@ash: ")


def test_the_index_leads_to_a_form_whose_labels_come_with_times_and_are_called_ranks(web):
    form = re.search(r'href="([^"]+predict_form.html)"', web.get("/karnak").text)[1]
    assert "LabeledGroup" in web.get(form).text
    query = {"queue": ["long@oak", "long@elm"], "PredOutputFormat": "LabeledGroup"}
    html = web.get(form.replace("_form", ""), params=query).text
    assert re.search(rf"<td>Fast</td><td>elm</td><td>long</td><td>{HMS}</td>", html)
    assert "are ranks" in html
    assert "1 processing core for 1 hour." in html


@pytest.mark.parametrize("generation", ["", "v2/"])
def test_a_page_gives_the_reason_for_each_n_a(web, generation):
    query = {"system": "oak", "queue": "short@oak", "hours": 9}
    html = web.get(f"/karnak/{generation}waittime/predict.html", params=query).text
    assert "N/A" in html
    assert "short@oak: the partition allows at most 4 h" in html


@pytest.mark.parametrize(
    "path",
    [
        "system/quiet/job/waiting.html",
        f"system/oak/job/{PENDING}/prediction/starttime.html",
        "v2/starttime/predict.html?queue=long@oak",
    ],
)
def test_a_page_has_only_the_readers_zone(web, path):
    html = web.get(f"/karnak/{path}").text
    assert "<time " in html
    assert not re.search(rf"C[SD]T|\d\d/\d\d {HMS}|&lt;time", html)


def test_text_keeps_its_sentence_and_its_columns(web):
    body = "processors 1\nrequestedWallTime 01:00:00\nlocation elm long"
    lines = predict(web, "v2/waittime", body, "text/plain").text.splitlines()
    assert lines[1] == "that will use 1 processing core for 1 hour and 0 minutes."
    assert (lines[4].split(), lines[6].split()) == (["Group", "System", "Queue"], ["Fast", "elm", "long"])


def test_json_is_valid(web):
    reply = predict(web, "v2/waittime", xml_question("<Format>Raw</Format>"), Accept="application/json").json()
    assert reply["QueuePredictions"]["Location"][0]["WaitTime"]["units"] == "minutes"
    assert web.get("/karnak/waittime/index.json").json() == {"Systems": ["elm", "new", "oak", "quiet"]}


def test_the_first_generations_form_needs_the_system_beside_its_queue(web):
    query = {"system": "oak", "queue": ["short@oak", "long@elm"]}
    assert "<td>elm" not in web.get("/karnak/waittime/predict.html", params=query).text
    assert "<td>elm" in web.get("/karnak/v2/waittime/predict.html", params=query).text


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        ("<Predictions>", "text/xml"),
        ("<Predictions><Processors>1</Processors></Predictions>", "text/xml"),
        (xml_question().replace(">2<", ">2.5<"), "text/xml"),
        (xml_question(places=[("oak", str(number)) for number in range(101)]), "text/xml"),
        ('<?xml version="1.0" encoding="no-such"?><a/>', "text/xml"),
        ('<!DOCTYPE Predictions [<!ENTITY two "2">]>' + xml_question().replace(">2<", ">&two;<"), "text/xml"),
        ("<a>" * 9000 + "</a>" * 9000, "text/xml"),
        ("colour blue\nlocation oak short", "text/plain"),
        ("processors 1", "text/plain"),
        ("requestedWallTime 90\nlocation oak short", "text/plain"),
    ],
    ids=range(10),
)
def test_a_bad_question_gets_400(web, body, media_type):
    reply = web.post("/karnak/v2/waittime/prediction/", content=body, headers={"Content-type": media_type})
    assert (reply.status_code, len(reply.text.splitlines())) == (400, 1)


names = st.text(st.characters(categories=["L", "N", "P"], exclude_characters=","), min_size=1, max_size=8)


@given(st.lists(st.tuples(names, names), min_size=1, max_size=5, unique=True), st.lists(names, max_size=4))
def test_an_id_holds_its_whole_question(locations, labels):
    question = questions.Question(64, 9000, 80, tuple(locations), tuple(labels))
    identifier = questions.id_of(question)
    assert questions.question_of(identifier) == question
    with pytest.raises(UsageError):
        questions.question_of(identifier[:-4])


@given(st.text())
def test_any_name_stays_text(name):
    document = documents.error(name)
    assert karnak_xml(formats.as_xml(document)).tag == "Error"
    assert formats.as_text(document).removesuffix("\n").isprintable()


@pytest.mark.parametrize("percent", [10, 50, 90])
def test_plus_or_minus_holds_what_it_promises_even_for_a_long_tail(percent):
    waits = Distributions.of([-600 * np.log1p(-LEVELS)])
    median_s, spread_s = waits.median()[0], documents.plus_or_minus_s(waits, percent)
    held = waits.chance_by(median_s + spread_s)[0] - waits.chance_by(median_s - spread_s)[0]
    assert held == pytest.approx(percent / 100, abs=0.011)


def test_text_tables_have_karnaks_layout():
    table = formats.TextTable("Jobs", ["Name", "Time\n(hours)"], [["a", "1"], ["all_jobs", "100"]], has_total=True)
    assert formats.as_text(formats.Document("", "", {}, [table])).splitlines() == [
        "------ Jobs -----",
        "  Name      Time",
        "          (hours)",
        "-----------------",
        "       a      1",
        "-----------------",
        "all_jobs    100",
    ]


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        ("ksystems", rf"System Status.*oak +\d+ +{WAITING_JOBS} .*quiet +unknown"),
        ("ksystem oak -h", "<!doctype html>.*Queue Status for oak"),
        ("kqueue gpu@oak", "^gpu on oak.*last four hours"),
        ("kqueue -x oak", "<Name>all_jobs</Name>"),
        ("kjobs oak", rf"\(C[SD]T\).* {PENDING} +\d\d/\d\d {HMS} +4 +01:00:00"),
        (f"kwait oak {PENDING}", f"Predicted Wait Time.* ±{HMS}"),
        (f"kstart oak --json {PENDING}", f'"StartTime": "{INSTANT}"'),
        ("kwouldwait 2 6:0:0 short@oak long@elm -c 80", "80% Confidence.*elm +long.*N/A +N/A.*short@oak: .*4 h"),
        ("kwouldstart -l a,b -g 3 2 1:0:0 short@oak long@elm", "Predicted start time.*a +elm +long.*b +oak +short"),
        ("kwouldstart -x -g 2 2 1:0:0 short@oak", '<Group Label="1">'),
        ("kwait oak 404", "no job"),
    ],
)
def test_the_commands_print_what_the_service_says(url, command, pattern):
    result = k_command(url, *command.split(), LC_ALL="C")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(pattern, result.stdout, re.DOTALL), result.stdout


@pytest.mark.parametrize(
    ("command", "exit_code", "opening"),
    [
        ("kjobs --help", 0, "usage: kjobs"),
        ("kjobs", 1, "usage: kjobs"),
        ("kjobs oak --fast", 2, "usage: kjobs"),
        ("kwouldwait 1 1:00 short@oak", 1, "the wall time"),
        ("kwouldwait 1 1:0:0 oak", 1, "a location"),
        ("kwouldwait -h 1 1:0:0 short@oak", 1, "HTML"),
        ("kwouldwait -c 5 1 1:0:0 short@oak", 1, "the confidence"),
        ("kwouldwait 0 1:0:0 short@oak", 1, "request failed: Bad Request (400)\n"),
    ],
)
def test_the_commands_keep_their_exit_codes_and_complain_on_standard_output(url, command, exit_code, opening):
    result = k_command(url, *command.split())
    assert (result.returncode, result.stderr) == (exit_code, "")
    assert result.stdout.startswith(opening)


def test_without_a_host_the_commands_stay_on_loopback():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # It is ours, and takes no connections.
        port = silent.getsockname()[1]
        result = k_command("", "ksystems", KARNAK_HOST="", KARNAK_PORT=str(port))
    assert result.returncode == 1
    assert result.stdout.startswith(f"request failed: http://127.0.0.1:{port} does not answer")


def test_the_commands_follow_the_sites_server_under_a_prefix(service):
    with serving(service, path_prefix="/hpc/queues") as url:
        variables = {"JOBCAST_SERVER": f"{url}/hpc/queues", "KARNAK_HOST": "", "KARNAK_PORT": ""}
        assert "Wait Time Predictions" in k_command("", "kwouldwait", "1", "1:0:0", "long@elm", **variables).stdout


def test_the_commands_import_no_heavy_library():
    program = "import sys; old = set(sys.modules); import jobcast.karnak.commands; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert {name.partition(".")[0] for name in loaded.split()} - sys.stdlib_module_names == {"jobcast", "lazy_loader"}
