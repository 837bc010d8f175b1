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

from tests.support.requirements import require

ROOT = Path(__file__).parents[2]
KARNAK = "{http://tacc.utexas.edu/karnak/protocol/1.0}"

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
    command = ["java", "-cp", f"{folder / 'jobcast-client.jar'}:{folder}", "Tour", url, *arguments]
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=120, check=False)


def toured(result, subject):
    assert result.returncode == 0, result.stderr
    return [cells[1:] for cells in (line.split("\t") for line in result.stdout.splitlines()) if cells[0] == subject]


@cache
def _java_build():
    require(shutil.which("javac") and shutil.which("make"), "a JDK")
    folder, project = tempfile.TemporaryDirectory(), ROOT / "clients/java"
    subprocess.run(["make", "--silent", "-C", project, f"BUILD={folder.name}"], check=True)
    example = project / "examples/Tour.java"
    subprocess.run(["javac", "-cp", f"{folder.name}/jobcast-client.jar", "-d", folder.name, example], check=True)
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
