"""The pages, in Chromium, behind a path prefix."""

import re
import time
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import pytest
from playwright.sync_api import expect

import jobcast
from jobcast.core.durations import parse_duration_s
from jobcast.core.watched import EVENTS_PATH
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings, WatchSettings
from jobcast.service.watched.jobs import WatchedJobs
from tests.support.readers import chromium, epoch
from tests.support.watched import HANGING, SYNTHETIC, as_body, bearer
from tests.support.web import HELD, PENDING, RUNNING, WAITING_JOBS, WATCH_TOKENS, serving

PREFIX = "/hpc/queues"
PAGES = [
    *("/", "/would", "/would?cpus=2&hours=6", "/track-record", "/api", "/karnak/system/oak/status.html"),
    *(f"/systems/{system}{tab}" for system in ("oak", "new") for tab in ("", "/jobs", "/track-record")),
    *(f"/systems/oak/jobs/{job}" for job in (PENDING, RUNNING, HELD)),
]
CLOCK = {"event": "clock", "job": "j", "time": 110}
PHONE = {"viewport": {"width": 360, "height": 740}}
LEAST_CONTRAST = """() => {
  const channels = colour => colour.match(/[\\d.]+/g).map(value => value * (colour.startsWith("color(") ? 255 : 1));
  const light = colour => channels(colour).slice(0, 3).map(value => ((value / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *:not(svg, svg *, .load, .load *)")].map(element => {
    const ratio = light(getComputedStyle(element).color) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def site(service):
    with serving(service, path_prefix=PREFIX) as url:
        yield url + PREFIX


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


def watch(site, run, lines):
    """The path of the job's page."""
    options = {"params": {"run": run}, "headers": bearer("ada"), "trust_env": False, "timeout": 300}
    (job_id,) = httpx.post(site + EVENTS_PATH, content=as_body(lines), **options).json()["ids"].values()
    # The first look may compile, which takes longer than a browser waits on a busy host.
    assert httpx.get(f"{site}/api/v1/watched/{job_id}", **options).is_success
    return f"/watched/{job_id}"


def present_token(page, address, token=WATCH_TOKENS["ada"]):
    page.goto(address)
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_is_legible_and_loads_nothing_from_outside(browser, site, scheme):
    with browser.new_page(color_scheme=scheme, **PHONE) as page:
        page.set_default_timeout(300_000)
        requested, complaints = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        present_token(page, f"{site}/watched")
        long_names = [{**line, "job": "j" * 300, "machine": "m" * 300} for line in SYNTHETIC[:-40]]
        for path in (*PAGES, watch(site, "r" * 200, long_names), "/watched"):
            assert page.goto(site + path).ok, path
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
            assert page.evaluate(LEAST_CONTRAST) >= 4.5, path
            targets = page.eval_on_selector_all("a[href], form", "all => all.map(one => one.href || one.action)")
            assert all(target.startswith(site) for target in targets), path
            assert page.evaluate(
                "[...document.querySelectorAll('input:not([type=hidden]), select')].every(one => one.labels.length)"
            )
        is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert is_white == (scheme == "light")
    assert complaints == []
    assert all(address.startswith(site) for address in requested)


def test_a_job_can_be_found_by_keyboard_alone(browser, site):
    def tab_to(locator):
        for _ in range(40):
            if locator.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"the keyboard does not reach {locator}")

    def enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    with browser.new_page() as page:
        page.goto(site)
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
        tab_to(page.get_by_role("link", name=f"{WAITING_JOBS} waiting on oak"))
        enter()
        tab_to(page.get_by_label("Job id"))
        page.keyboard.type(PENDING)
        enter()
        expect(page.locator("tbody tr")).to_have_count(1)
        tab_to(page.get_by_role("link", name=PENDING))
        enter()
        expect(page.get_by_role("img", name="The chance of having started")).to_be_visible()
        expect(page.get_by_role("listitem").first).to_contain_text("higher priority")


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/St_Johns"])
def test_times_are_in_the_readers_zone(browser, site, zone):
    start = httpx.get(f"{site}/api/v1/systems/oak/jobs/{PENDING}", trust_env=False, timeout=60).json()["start"]["time"]
    with browser.new_page(timezone_id=zone, locale="en-GB") as page:
        page.goto(f"{site}/systems/oak/jobs/{PENDING}")
        shown = page.locator("#start time").first
        moment = epoch(shown.get_attribute("datetime"))
        assert moment == pytest.approx(start, abs=1)
        assert shown.inner_text().endswith(f"{datetime.fromtimestamp(moment, ZoneInfo(zone)):%H:%M}")
        expect(page.locator("footer")).to_contain_text(zone.replace("_", " "))


def test_the_form_ranks_queues_across_systems_without_scripts(browser, site):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(f"{site}/would")
        page.get_by_label("Hours", exact=True).fill("6")
        page.get_by_text("Compare only some queues").click()
        for place in ("long@elm", "long@oak", "short@oak"):
            page.locator(f"[value='{place}']").check()
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("tbody th")).to_have_text(["elm", "oak"])
        expect(page.get_by_role("listitem")).to_have_text("short on oak: the partition allows at most 4 h")
        expect(page.get_by_label("Hours", exact=True)).to_have_value("6")


def test_the_form_takes_an_array_and_a_deadline(browser, site):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(f"{site}/would")
        page.get_by_text("More options").click()
        for label, typed in {"Tasks": "40", "At once": "2", "Start within (h)": "1.5", "GB per node": "20"}.items():
            page.get_by_label(label, exact=True).fill(typed)
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("thead")).to_contain_text("In timeLast task ends")
        expect(page.get_by_text("a node there has at most 15.6 GB of memory").first).to_be_visible()
        expect(page.get_by_label("At once")).to_have_value("2")


def test_paging_reaches_every_waiting_job(browser, site):
    with browser.new_page() as page:
        page.goto(f"{site}/systems/oak/jobs")
        jobs = page.locator("tbody th").all_inner_texts()
        while page.get_by_role("link", name="Next").count():
            with page.expect_navigation():
                page.get_by_role("link", name="Next").click()
            jobs += page.locator("tbody th").all_inner_texts()
    assert len(jobs) == len(set(jobs)) == WAITING_JOBS


def test_a_quiet_feed_is_called_stale_and_keeps_its_queue(web):
    html = web.get("/systems/quiet/jobs").text
    assert "Nothing has been heard" in html
    assert f">{PENDING}<" in html
    assert "long on quiet</b>: nothing has been heard" in web.get("/would?cpus=1&at=long@quiet").text


def test_the_ranking_has_titles_times_beside_labels_and_the_warning_of_a_plan(service, web):
    titled = ServiceSettings(systems={"elm": {"token": "t" * 16, "title": "Elm & Co", "stale_after_s": 3600}})
    with serving(replace(service, read_model=ReadModel(titled, service.store))) as url:
        times, labels = (web.get(f"{url}/would?cpus=1&at=long@elm&format={form}").text for form in ("raw", "labels"))
    assert "long on Elm &amp; Co," in times
    assert "too little history to learn from" in times
    assert "are ranks" in labels
    assert re.search(r">Fast</span></td>\s*<td>\d+ s</td>", labels)
    queues = jobcast.Client(str(web.base_url)).would(cpus=1, limit_s=3600, locations=["oak", "elm"]).queues
    marked = web.get("/would?cpus=1&at=oak&at=elm").text.count(">plan</span>")
    assert marked == sum(one.from_plan for one in queues) % len(queues)


def test_the_track_record_shows_quiet_systems_and_those_without_one(service, web):
    notes = re.findall(r'<p class="note">(.*?)</p>', web.get("/track-record").text, re.DOTALL)
    elm, new, quiet = (" ".join(re.sub("<.*?>", "", note).split()) for note in notes)
    assert (elm, new) == ("elm has no record yet.", "new has no record yet: nothing has been heard from it.")
    assert quiet.startswith("quiet has no record yet: nothing has been heard from it since")
    assert web.get("/track-record").text.count("<h2>The last") == 1  # The record is of 12 hours.
    later = ReadModel(service.settings, service.store, lambda: time.time() + 86400)
    with serving(replace(service, read_model=later)) as url:
        html = web.get(f"{url}/track-record").text
        assert re.search(r'<th scope="row"><a [^>]+>oak</a> <span class="badge warn">stale', html)
        assert "The last day before <time" in web.get(f"{url}/systems/oak/track-record").text


def test_a_page_past_the_end_is_the_last(web):
    assert "Page 3 of 3" in web.get("/systems/oak/jobs?page=9").text
    html = web.get("/systems/elm/jobs?page=9").text
    assert f">{PENDING}<" in html
    assert "Page " not in html


def test_each_queue_has_a_heat_map_of_the_apis_waits(browser, site):
    cells = httpx.get(f"{site}/api/v1/systems/oak/statistics?queue=gpu", trust_env=False).json()["waits_by_size"]
    with browser.new_page() as page:
        page.goto(f"{site}/systems/oak")
        expect(page.locator(".heat caption")).to_have_text(["gpu", "short"])
        shown = page.locator(".heat").first.locator("td[title]")
        waits_s = [parse_duration_s(re.sub(r"h (\d+)$", r"h \1 min", text)) for text in shown.all_inner_texts()]
        assert waits_s == pytest.approx([cell["median_s"] for cell in cells], rel=0.05, abs=30)
        assert len(set(shown.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)"))) > 1


def test_a_proxy_may_also_strip_the_prefix(site):
    html = httpx.get(f"{site.removesuffix(PREFIX)}/systems/oak/jobs", trust_env=False, timeout=60).text
    assert f'href="{PREFIX}/systems/oak/track-record"' in html


def test_a_watched_job_is_shown_to_the_holder_of_its_token_and_kept_up_to_date(browser, site):
    markup = "<blink>$x$"
    lines = [{**line, "job": markup, "machine": markup} for line in SYNTHETIC]
    address = site + watch(site, markup, lines[:-1])
    with browser.new_page() as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.clock.install()
        present_token(page, address, WATCH_TOKENS["bob"])
        expect(page.get_by_role("alert")).to_contain_text("“bob” has no such job")
        present_token(page, address)
        expect(page.get_by_role("heading", level=1)).to_have_text(markup)
        expect(page.locator("#progress")).to_contain_text("59 of 60")
        expect(page.locator("#finish")).to_contain_text("90% chance")
        expect(page.locator(".timeline rect")).to_have_count(60)
        expect(page.get_by_role("list", name="still run")).to_contain_text("data skew")
        for plot in ("Causes of the flags", "How the forecast"):
            expect(page.get_by_role("img", name=plot)).to_be_visible()
        page.locator("#progress .big").select_text()
        expect(page.get_by_text("Updates are paused")).to_be_in_viewport()
        page.get_by_role("heading", level=1).select_text()
        expect(page.get_by_text("Updates are paused")).to_be_hidden()
        advice = page.get_by_role("list", name="still run").locator(".soft").last.inner_text()
        watch(site, markup, lines)
        page.clock.fast_forward(20_000)
        expect(page.locator("#progress")).to_contain_text("60 of 60")
        ended = page.get_by_role("list", name="that ended", include_hidden=True)
        expect(ended).to_contain_text(re.compile(r"Succeeded after \d+ min, flagged after"))
        expect(ended).to_contain_text(advice)
        expect(page.get_by_role("list", name="Changes")).to_contain_text("Data skew")
        assert page.locator("blink").count() == 0
        page.get_by_role("link", name="The whole report").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Where the time went in {markup}")
        assert page.locator("blink").count() == 0
        assert page.evaluate("document.cookie") == ""
    assert not any(token in url for token in WATCH_TOKENS.values() for url in requested)


@pytest.mark.parametrize(
    "lines",
    [
        HANGING[:1],
        HANGING[1:2],
        HANGING[-1:],
        [{"event": "clock", "job": "j", "time": -5}],
        [*HANGING, {"event": "clock", "job": "j", "time": 9e14}],
        [{**line, "time": 0} for line in HANGING],
        [{**line, "state": "failed"} for line in HANGING],
        [{**HANGING[0], "tasks": 2**31 - 1}, *HANGING[1:]],
        [{**line, "time": line.get("time", 0) * 1e-9} for line in SYNTHETIC],
        [{**line, "time": line.get("time", 0) * 1e11 - 9e14} for line in SYNTHETIC],
    ],
)
def test_the_page_of_an_odd_job_is_shown(url, web, lines, request):
    path, nonce = watch(url, request.node.name, lines), web.get("/watched").cookies["jobcast_form"]
    web.post("/watched/session", data={"token": WATCH_TOKENS["ada"], "nonce": nonce})
    html = web.get(path).text
    assert "Tasks that succeeded" in html
    assert not re.search(r'class="(big|whole)">0 s', html)
    for end in ("", "/flags", "/tasks"):
        assert web.get(f"/api/v1{path}{end}", headers=bearer("ada")).is_success


@pytest.mark.parametrize(
    ("lines", "silent_s", "state", "has_forecast"),
    [
        ([*HANGING, CLOCK], 0, "running", True),
        ([*HANGING, CLOCK], 700, "contact lost", False),
        (HANGING, 7200, "contact lost", False),
        ([HANGING[0], *HANGING[2:]], 0, "waiting for tasks", False),
        ([HANGING[0], *HANGING[2:]], 7200, "stopped", False),
    ],
)
def test_a_watched_job_has_a_forecast_only_while_it_is_heard_to_run(
    service, url, web, lines, silent_s, state, has_forecast
):
    earlier = WatchedJobs(WatchSettings(), service.store.database, lambda: time.time() - silent_s)
    run = f"{len(lines)} lines, silent for {silent_s} s"
    job_id = earlier.add("ada", run, as_body(lines)).ids["j"]
    status = web.get(f"/api/v1/watched/{job_id}", headers=bearer("ada")).json()
    assert (status["state"], status["finish"] is not None) == (state, has_forecast)
    nonce = web.get("/watched").cookies["jobcast_form"]
    web.post("/watched/session", data={"token": WATCH_TOKENS["ada"], "nonce": nonce})
    html = web.get(f"/watched/{job_id}").text
    assert (" left</" in html, f'"big">{state.capitalize()}<' in html) == (has_forecast, not has_forecast)
    listing = "".join(web.get("/watched", params={"page": page}).text for page in (1, 99))
    on_a_phone = re.sub(r'<td class="wide">.*?</td>', "", listing.partition(job_id)[2].partition("</tr>")[0])
    assert (state in on_a_phone) != has_forecast


def test_no_task_is_said_to_outlast_its_job(service, web):
    earlier = WatchedJobs(WatchSettings(), service.store.database, lambda: time.time() - 60)
    job_id = earlier.add("ada", "outlasting", as_body([*HANGING, CLOCK | {"time": 3000}])).ids["j"]
    nonce = web.get("/watched").cookies["jobcast_form"]
    web.post("/watched/session", data={"token": WATCH_TOKENS["ada"], "nonce": nonce})
    job, task = re.findall(r'(?:"whole">|with about )([^<]+) left<', web.get(f"/watched/{job_id}").text)
    assert parse_duration_s(task) <= parse_duration_s(job)


def test_an_emptied_field_counts_as_zero_and_a_last_slash_is_forgiven(web):
    assert "If you submitted it now" in web.get("/would/?cpus=1&gpus=&hours=&minutes=30").text
