"""The manual says what is so: its links lead somewhere, its examples work, and it lists all that is public."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import jobcast
from benchmarks.__main__ import BLOCK, arguments_of, commands_in, write_tables
from jobcast.cli import help
from jobcast.cli.main import app
from jobcast.synthetic.jobs import synthetic_jobs
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.manual import surface
from tests.support.events import as_lines, job_events

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
# The others need a server or take long, and their own tests run the like of them.
ON_FILES = re.compile(
    r"jobcast (?:(?:backtest|stats|convert|import) jobs\.|replay TRACE|explain trace.txt --report|watch - )"
)
NEEDS_A_SERVER = re.compile(r"jobcast\.(Client|wait)|dask|postgresql:|--scheduler|scheduler=")


def blocks(*languages):
    fence = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    return [block for page in PAGES for block in re.findall(fence, page.read_text(), re.MULTILINE | re.DOTALL)]


def command_lines():
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines()]
    lines += [line[2:] for block in blocks("console") for line in block.splitlines() if line.startswith("$ ")]
    lines += [line for name in COMMANDS for line in help.examples(name)]
    found = (re.search(r"(?:^|[ /(])(jobcast (?:--)?[a-z]+(?: [^#&|)]*|$))", line) for line in lines)
    named = {match[1].strip() for match in found if match}
    return sorted(line for line in named if not re.match("jobcast (jobcast|--)", line))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Synthetic stand-ins for the files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    jobs = synthetic_jobs(days=60).jobs.gather_every(40)
    for name in ("jobs.txt", "jobs.swf.gz"):
        (folder / name).write_text(jobs.write_csv())
    for name in ("TRACE", "trace.txt"):
        synthetic_tasks([JobPlan("job", None, tasks=30, slots=30)]).task_set.tasks.write_csv(folder / name)
    (folder / "events.jsonl").write_text(as_lines(job_events(slow={3: 9})))
    return folder


@pytest.mark.parametrize("line", command_lines())
@pytest.mark.slow
def test_a_command_in_the_manual_or_the_help_works(line, folder):
    _, name, *arguments = shlex.split(re.split(" [<>]", line)[0])
    COMMANDS[name].make_context(name, arguments)
    if ON_FILES.match(line) and not NEEDS_A_SERVER.search(line):
        run = f"{shlex.quote(sys.executable)} -m {line.replace('TRACE...', 'TRACE')}"
        done = subprocess.run(run, shell=True, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.splitlines()[-1][:40])
@pytest.mark.slow
def test_python_in_the_manual_works(code, folder, monkeypatch):
    program = compile(code, "the manual", "exec")
    if not NEEDS_A_SERVER.search(code):
        monkeypatch.chdir(folder)
        exec(program, {"jobcast": jobcast})


def test_the_manual_builds_as_a_site_whose_links_all_lead_somewhere(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text()):
        assert (ROOT / path).exists(), path
        assert not anchor or f'id="{anchor}"' in (tmp_path / f"{Path(path).stem}.html").read_text(), anchor


def test_the_reference_lists_exactly_what_is_public():
    """Whatever this adds must be kept for good, and nothing may be taken away. See docs/contributing.md."""
    assert surface.LIST.search(surface.PAGE.read_text())[0] == surface.listing()


def test_every_benchmark_has_its_table_in_the_manual():
    programs = {file.stem for file in (ROOT / "benchmarks").glob("[a-z]*.py") if "__main__" in file.read_text()}
    # One is no measure of the product: it chose the settings of the paper's learners.
    assert {command.split()[0] for _, command in commands_in(ROOT / "docs")} == programs - {"straggler_learners"}
    assert all("|" in block["tables"] for page in PAGES for block in BLOCK.finditer(page.read_text()))


def test_a_benchmark_rewrites_only_its_own_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "a\n<!-- benchmark: one DATA/{x,y}.gz -->\nold\n<!-- end -->\n<!-- benchmark: two -->\nkept\n<!-- end -->"
    )
    write_tables(page, "one DATA/{x,y}.gz", "| \\1 |\n")
    assert [block["tables"] for block in BLOCK.finditer(page.read_text())] == ["\n| \\1 |\n\n", "kept\n"]
    (tmp_path / "x.gz").touch()
    assert arguments_of("one DATA/{x,x}.gz -n 2", tmp_path) == ["one", *[str(tmp_path / "x.gz")] * 2, "-n", "2"]
    with pytest.raises(FileNotFoundError, match=r"DATA/y\.gz"):
        arguments_of("one DATA/{x,y}.gz", tmp_path)
