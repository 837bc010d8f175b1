"""The examples of the manual and the help run, on synthetic files, the demo service, or a real Slurm or Dask.

Their addresses and job ids are replaced by those of the test's own servers. What cannot run here is skipped by name.
"""

import json
import re
import shlex
import subprocess

import pytest
import typer.main
from distributed import Client
from typer.testing import CliRunner

import jobcast
from jobcast.cli import help
from jobcast.cli.main import app
from jobcast.synthetic.jobs import synthetic_jobs
from jobcast.synthetic.pipeline import synthetic_pipeline
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.manual.test_manual import PAGES
from tests.support import slurm_cluster
from tests.support.command import jobcast as run_jobcast
from tests.support.dask_cluster import DaskCluster
from tests.support.events import as_lines, job_events
from tests.support.login_shell import LoginShell
from tests.support.requirements import require
from tests.support.service import serving

pytestmark = pytest.mark.slow

COMMANDS = typer.main.get_command(app).commands
EXAMPLE_URL = "http://127.0.0.1:8080"
ON_FILES = re.compile(r"jobcast (?:(?:backtest|stats|convert|import) jobs\.|replay TRACE|explain t\w+.txt|watch - )")
ON_SLURM = re.compile(r"jobcast (?:wait|would|finish|doctor|stats$|(?:watch |explain slurm:)4711)")
SKIPPED = {
    r"pbs| -l |watch 10$": "needs a running PBS",
    r"spark:|eventlog|EVENT_LOG": "needs a Spark application",
    r"nextflow:": "needs Nextflow",
    r"dask:|--scheduler": "needs a Dask cluster at work",
    r"ranks": "needs a training job",
    r"postgresql:": "needs a site's PostgreSQL",
    r"jobcast (agent|serve --config)": "needs a site's service and its settings",
    r"jobcast serve --demo$": "serves until it is stopped, and the other examples use it",
    r"jobcast backtest$": "needs a cluster with weeks of history",
    r"jobcast (compile|demo|experiments)": "takes too long",
}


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


def on_a_server(examples, pattern):
    return [pytest.param(each, marks=[pytest.mark.server] * bool(re.search(pattern, each))) for each in examples]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Synthetic stand-ins for the files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    jobs = synthetic_jobs(days=60).jobs.gather_every(40)
    for name in ("jobs.txt", "jobs.swf.gz"):
        (folder / name).write_text(jobs.write_csv())
    synthetic_tasks([JobPlan("job", None, tasks=30, slots=30)]).task_set.tasks.write_csv(folder / "TRACE")
    for seed, name in enumerate(("trace.txt", "tuned.txt")):
        (folder / name).write_text(synthetic_pipeline(seed=seed))
    (folder / "events.jsonl").write_text(as_lines(job_events(slow={3: 9})))
    (folder / "job.sbatch").write_text("#!/bin/sh\n#SBATCH --cpus-per-task=4 --time=20\n")
    return folder


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """A user's shell, the id of an array that has ended, and that of a job that waits."""
    require(slurm_cluster.can_start(), "Slurm")
    with slurm_cluster.SlurmCluster() as cluster:
        ended = cluster.submit("--array=1-2", run_s=1)
        cluster.wait_for_state(cluster.submit("--partition=long", "--exclusive", "--mem=0"), "RUNNING")
        waiting = cluster.submit("--partition=long")
        states = ("sacct", "--noheader", "--allocations", f"--jobs={ended}", "--format=State")
        slurm_cluster.wait_until(lambda: cluster.run(*states).split() == ["COMPLETED"] * 2, "the array to end")
        yield LoginShell(cluster, "games", tmp_path_factory.mktemp("shell")), ended, waiting


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("demo"), "--demo") as service:
        service.wait_for(lambda: all(service.get(f"/systems/{name}/jobs") for name in ("alder", "birch")), "forecasts")
        yield service


@pytest.fixture(scope="module")
def dask_client():
    with DaskCluster(1) as cluster, Client(cluster.address, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("line", on_a_server(command_lines(), ON_SLURM))
def test_a_command_works(line, folder, request, monkeypatch):
    _, name, *arguments = shlex.split(re.split(" [<>]", line)[0])
    COMMANDS[name].make_context(name, list(arguments))
    for pattern, reason in SKIPPED.items():
        if re.search(pattern, line):
            pytest.skip(f"only its options are checked: it {reason}")
    monkeypatch.chdir(folder)
    if ON_SLURM.match(line):
        shell, ended, waiting = request.getfixturevalue("slurm")
        # The cluster has no partition of 64 CPUs.
        stand_ins = {"4711": ended if name == "watch" else waiting, "slurm:4711": f"slurm:{ended}", "64": "16"}
        done = shell.run(name, *(stand_ins.get(each, each) for each in arguments))
        assert done.returncode == 0, done.stderr
        return
    assert ON_FILES.match(line), "give this example what it needs, or a reason in SKIPPED"
    if name == "watch":  # It reads a real pipe.
        done = run_jobcast(name, *arguments, input=(folder / "events.jsonl").read_text())
        assert done.returncode == 0, done.stderr
    else:
        result = CliRunner().invoke(app, [name, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "code",
    on_a_server(blocks("python"), r"jobcast\.(Client|wait\(|dask)"),
    ids=lambda code: code.splitlines()[-1][:40],
)
def test_python_works(code, folder, request, monkeypatch):
    names = {"jobcast": jobcast}
    monkeypatch.chdir(folder)
    if "jobcast.Client" in code:
        assert EXAMPLE_URL in code
        code = code.replace(EXAMPLE_URL, request.getfixturevalue("demo").url)
    if "jobcast.wait(" in code:
        for name, value in request.getfixturevalue("slurm")[0].variables.items():
            monkeypatch.setenv(name, value)
    if "jobcast.dask" in code:
        names |= {"client": request.getfixturevalue("dask_client"), "process": len, "paths": ["a", "bc", "def"]}
    exec(compile(code, "the manual", "exec"), names)
    if "Speculative" in code:
        assert names["results"] == [1, 2, 3]


@pytest.mark.server
@pytest.mark.parametrize(
    "script",
    [block for block in blocks("sh") if re.search(rf"curl .*{EXAMPLE_URL}/(api|karnak)", block)],
    ids=lambda script: re.search(rf"{EXAMPLE_URL}([\w/]+)", script)[1],
)
def test_a_request_with_curl_works(script, folder, demo):
    token = re.search(r"with the token (\w+)", demo.log_path.read_text())[1]
    (folder / "authorization.txt").write_text(f"Authorization: Bearer {token}\n")
    script = script.replace(EXAMPLE_URL, demo.url).replace("curl ", "curl --noproxy '*' --fail-with-body ")
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    if "/karnak/" in script:
        assert re.search(r"alder.*\d+:\d\d", done.stdout, re.DOTALL)
    else:
        reply = json.loads(done.stdout)
        assert reply.get("stored") or reply["queues"][0]["start"]
