"""From real feeds into a real `jobcast serve`, and back out through the API, the k-commands, Java and a browser."""

import time

import pytest

import jobcast
from tests.support import glue2, postgres, rabbitmq, slurm_cluster
from tests.support.login_shell import LoginShell
from tests.support.readers import chromium, epoch, java_tour, k_command, karnak_xml, toured
from tests.support.requirements import require
from tests.support.service import serving
from tests.support.slurm_cluster import SlurmCluster


def start_by_kstart(url, system, job):
    return epoch(karnak_xml(k_command(url, "kstart", "-x", system, job).stdout).findtext("StartTime"))


def start_by_kwait(url, system, job):
    prediction = karnak_xml(k_command(url, "kwait", "-x", system, job).stdout)
    return epoch(prediction.get("time")) + 60 * float(prediction.findtext("WaitTime"))


def start_by_java(url, system, job):
    return epoch(toured(java_tour(url, system, job), "start")[0][1])


def start_by_browser(url, system, job):
    with chromium() as browser, browser.new_page() as page:
        page.set_default_timeout(120_000)
        page.goto(f"{url}/systems/{system}/jobs")
        page.get_by_role("link", name=job, exact=True).click()
        return epoch(page.locator("#start time").first.get_attribute("datetime"))


def assert_all_readers_expect_a_start_at(freed_at, url, system, job):
    client = jobcast.Client(url)
    for read in (start_by_kstart, start_by_kwait, start_by_java, start_by_browser):
        # The service may refresh its forecasts while a reader is at work.
        for _ in range(5):
            before, start, forecast = client.job(system, job), read(url, system, job), client.job(system, job)
            if abs(before.start.time - forecast.start.time) <= 1:
                break
        assert start == pytest.approx(forecast.start.time, abs=3), read.__name__
    assert forecast.start.low - 1 <= freed_at <= forecast.start.high + 1
    assert forecast.wait.median_s > 0


def test_slurm_into_the_service_and_back(tmp_path):
    require(slurm_cluster.can_start(), "root, Slurm, munge and MariaDB")
    with SlurmCluster() as cluster:
        blocker = cluster.submit("--nodes=2", "--exclusive", "--time=20", user="mail", run_s=1200)
        cluster.wait_for_state(blocker, "RUNNING")
        job = str(cluster.submit("--time=5", user="games"))
        ends = ("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", f"--jobs={blocker}", "--format=%e")
        freed_at, slurm_conf = float(cluster.run(*ends)), cluster.environment()["SLURM_CONF"]
        toml = f'systems.oak = {{feed = "slurm", slurm_conf = "{slurm_conf}", poll_s = 500}}'
        with serving(tmp_path, toml=toml) as service:
            service.wait_for_counts("oak", running=1, waiting=1)
            assert_all_readers_expect_a_start_at(freed_at, service.url, "oak", job)

            shell = LoginShell(cluster, "games", tmp_path)
            (mine,) = shell.ask("wait", JOBCAST_SERVER=service.url)["jobs"]
            assert mine["job"] == job
            assert mine["start"]["low"] - 1 <= freed_at <= mine["start"]["high"] + 1
            offers = shell.ask("would", "--cpus=1", "--time=5", JOBCAST_SERVER=service.url)["offers"]
            assert offers[0]["partition"] == "gpu"  # Only its nodes are free.
            assert shell.take_calls() == ["squeue"]  # The accounting database was left alone.
        cluster.cancel_all()


def test_glue2_through_rabbitmq_into_postgresql_and_back(tmp_path):
    require(postgres.can_start(), "PostgreSQL")
    require(rabbitmq.can_start(), "RabbitMQ and openssl")
    with postgres.Postgres() as database, rabbitmq.RabbitMq() as broker:
        toml = f'database = "{database.new_database()}"\n{broker.settings()}[systems.oak]\nfeed = "amqp"\npoll_s = 1'
        with serving(tmp_path, toml=toml) as service:
            service.wait_for(lambda: "listening to the broker" in str(service.events()), "the collector")
            now = round(time.time())
            # Every hour four jobs fill the machine, run to their limit, and the next four arrive.
            starts = {str(1000 + job): now - 60 - job // 4 * 3600 for job in range(400)}
            jobs = [
                {"job": job, "submit": at - 3570, "start": at, "end": at + 3600, "cpus": 40}
                for job, at in starts.items()
            ]
            snapshot = glue2.snapshot([*jobs, {"job": "55", "submit": now - 30, "cpus": 40}], now)
            broker.publish([glue2.limits(), *(glue2.event(job, job["end"]) for job in jobs[:3:-1]), snapshot])
            service.wait_for_counts("oak", running=4, waiting=1, used_cpus=160)

            def has_learned():
                forecast = service.get("/systems/oak/jobs/55")
                return not forecast["from_plan"] and abs(forecast["start"]["time"] - (now + 3540)) < 900

            service.wait_for(has_learned, "a trained model that expects the next round")
            assert_all_readers_expect_a_start_at(now + 3540, service.url, "oak", "55")
            refusal = k_command(service.url, "kwouldwait", "65", "1:0:0", "batch@oak").stdout
            assert "batch@oak: " in refusal  # The queue takes four nodes of 16 cores.
