"""The ways in which people read a running service: the k-commands, the Java client and a browser."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import jobcast
from tests.support.requirements import require

ROOT = Path(__file__).parents[2]
KARNAK = "{http://tacc.utexas.edu/karnak/protocol/1.0}"

_QUICK_JAVA = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
_QUIET_BROWSER = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def epoch(instant):
    return datetime.fromisoformat(instant).timestamp()


def karnak_xml(text):
    """The root, with the namespace checked and then taken off each tag."""
    root = ElementTree.fromstring(text)
    for element in root.iter():
        assert element.tag.startswith(KARNAK)
        element.tag = element.tag.removeprefix(KARNAK)
    return root


def k_command(url, name, *arguments, **variables):
    """Runs the installed script, which finds the service through Karnak's two variables."""
    address = urlsplit(url)
    old = {"KARNAK_HOST": address.hostname, "KARNAK_PORT": str(address.port)} if url else {}
    command = [Path(sys.executable).with_name(name), *arguments]
    environment = os.environ | old | variables
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=60, check=False)


def java_tour(url, *arguments):
    """Builds the Java client, and runs its example."""
    folder = Path(_java_build().name)
    command = ["java", *_QUICK_JAVA, "-cp", f"{folder / 'jobcast-client.jar'}:{folder}", "Tour", url, *arguments]
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=120, check=False)


def toured(result, subject):
    assert result.returncode == 0, result.stderr
    return [cells[1:] for cells in (line.split("\t") for line in result.stdout.splitlines()) if cells[0] == subject]


@cache
def _java_build():
    require(shutil.which("javac") and shutil.which("make"), "a JDK")
    folder, project = tempfile.TemporaryDirectory(), ROOT / "clients/java"
    options = {"check": True, "env": os.environ | {"JAVA_TOOL_OPTIONS": " ".join(_QUICK_JAVA)}}
    subprocess.run(["make", "--silent", "-C", project, f"BUILD={folder.name}"], **options)
    example = project / "examples/Tour.java"
    subprocess.run(["javac", "-cp", f"{folder.name}/jobcast-client.jar", "-d", folder.name, example], **options)
    return folder


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    require(path := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET_BROWSER)
        try:
            yield browser
        finally:
            browser.close()


def _start_by_kstart(url, system, job):
    return epoch(karnak_xml(k_command(url, "kstart", "-x", system, job).stdout).findtext("StartTime"))


def _start_by_kwait(url, system, job):
    prediction = karnak_xml(k_command(url, "kwait", "-x", system, job).stdout)
    return epoch(prediction.get("time")) + 60 * float(prediction.findtext("WaitTime"))


def _start_by_java(url, system, job):
    return epoch(toured(java_tour(url, system, job), "start")[0][1])


def _start_by_browser(url, system, job):
    with chromium() as browser, browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.goto(f"{url}/systems/{system}/jobs")
        page.get_by_role("link", name=job, exact=True).click()
        return epoch(page.locator("#start time").first.get_attribute("datetime"))


def assert_all_readers_expect_a_start_at(freed_at, url, system, job):
    client = jobcast.Client(url)
    for read in (_start_by_kstart, _start_by_kwait, _start_by_java, _start_by_browser):
        # The service may refresh its forecasts while a reader is at work.
        for _ in range(5):
            before, start, forecast = client.job(system, job), read(url, system, job), client.job(system, job)
            if abs(before.start.time - forecast.start.time) <= 1:
                break
        assert abs(start - forecast.start.time) <= 3, (read.__name__, start, forecast)
    assert forecast.start.low - 1 <= freed_at <= forecast.start.high + 1, (freed_at, forecast)
    assert forecast.wait.median_s > 0
