"""What is served, and how it stays fresh."""

import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.client.feed_reports import Report, decode_report, encode_report
from jobcast.core.errors import InputError, UnavailableError
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.jobs import job_table
from jobcast.core.requests import Request
from jobcast.runtime import zstd
from jobcast.service.archive.reports import archive
from jobcast.service.archive.states import bare_cluster, latest_state
from jobcast.service.background.refresher import UNTRAINED_NOTE, Refresher
from jobcast.service.background.track_record import keep_forecasts, track_record
from jobcast.service.published import PUBLISHED
from jobcast.service.read_model.model import NotFoundError, ReadModel
from jobcast.service.read_model.privacy import Viewer
from jobcast.service.read_model.views import Location
from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Store
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.offers import answer_request
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.answers.saved_forecaster import SavedForecaster
from jobcast.waits.answers.starts import forecast_starts
from jobcast.waits.forecaster import Forecaster
from tests.support.service import demo_read_model

T = 1_700_000_000.0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def read_model(folder):
    return demo_read_model(folder)


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def jobs_of(*rows):
    return job_table(pl.DataFrame([{"queue": "batch", "cpus": 1, "limit_s": 600} | row for row in rows]))


def snapshot(now, *rows):
    return Report(bare_cluster("oak", now, jobs_of(*rows), [], None))


@pytest.mark.slow
def test_served_forecasts_are_the_forecasters_own_counted_from_the_reply(read_model, folder):
    served = read_model.waiting("alder", limit=1000).jobs
    with Store(folder / "demo.sqlite") as store:
        site = latest_state(store, "alder")
        made = forecast_starts(
            ForecastContext(site, SavedForecaster(store, "alder").observe(site)), [job.job for job in served]
        )
    assert len(served) == read_model.system("alder").counts.waiting > 10
    assert [job.position for job in served] == list(range(1, len(served) + 1))
    now = read_model.answer_jobs("alder", [served[0].job], ForecastOptions()).time
    waits_s = np.concatenate([read_model.wait("alder", job.job).quantiles_s for job in served])
    assert waits_s == pytest.approx(made.remaining.shifted(site.now - now).quantiles_s)


def test_reading_never_trains_or_reads_the_history(read_model, folder, monkeypatch):
    for owner, name in ((Forecaster, "update"), (Forecaster, "observe"), (Store, "jobs")):
        monkeypatch.delattr(owner, name)
    fresh = demo_read_model(folder)
    job = fresh.waiting("alder").jobs[-1]
    (answer,) = fresh.answer_jobs("alder", [job.job], ForecastOptions(), finishes=True).jobs
    assert answer.finish == job.finish
    assert all(offer.start for offer in fresh.offers(Request(cpus=5, limit_s=1000, user="ada", memory_per_cpu_mb=100)))


@pytest.mark.parametrize("user", [None, "user1"])
def test_a_hypothetical_job_gets_the_forecasters_own_answer(read_model, folder, user):
    request = Request(cpus=5, limit_s=5000, user=user)
    with Store(folder / "demo.sqlite") as store:
        site = latest_state(store, "alder")
        context = ForecastContext(site, SavedForecaster(store, "alder").observe(site))
    served = read_model.answer_request("alder", request, ForecastOptions())
    assert served.offers == answer_request(context, request, ForecastOptions(), now=served.time).offers
    assert not served.offers[0].from_plan


def test_until_the_first_training_ends_forecasts_are_the_plan_and_say_so(store):
    archive(store, "oak", snapshot(T, {"job": "1", "submit": T - 5, "start": T}, {"job": "2", "submit": T}))
    store.add_jobs(
        "oak", jobs_of(*({"job": f"old {n}", "submit": T - n, "start": T - n, "end": T - 9} for n in range(9, 6000)))
    )
    published = []
    store.save_blob = lambda system, name, blob: published.append(blob) if name == PUBLISHED else None
    Refresher(store, "oak").refresh()
    del store.save_blob
    store.save_blob("oak", PUBLISHED, published[0])
    read_model = ReadModel(ServiceSettings(), store, lambda: T)
    assert (read_model.system("oak").trained_at, read_model.system("oak").notes) == (None, (UNTRAINED_NOTE,))
    job, (offer,) = read_model.job("oak", "2"), read_model.offers(Request(limit_s=600))
    assert (job.from_plan, offer.from_plan) == (True, True)
    assert 0 < job.wait.high_s < offer.start.interval(0.9)[1]


def test_an_arrays_id_stands_for_its_next_task(store):
    tasks = {"job": "7_1", "submit": T - 9, "start": T - 5}, *({"job": f"7_{n}", "submit": T - 9} for n in (2, 3))
    archive(store, "oak", snapshot(T, *tasks))
    Refresher(store, "oak").refresh()
    assert ReadModel(ServiceSettings(), store, lambda: T).job("oak", "7").job == "7_2"


def test_each_location_fails_alone(read_model):
    places = [Location("alder", "gpu"), Location("nowhere"), Location("alder", "none"), Location("alder", "cpu")]
    offers = read_model.offers(Request(cpus=64, limit_s=600), places)
    assert [offer.unavailable for offer in offers] == [
        "the queue allows a job at most 32 CPUs",
        "there is no system 'nowhere'",
        "there is no queue 'none' on alder",
        None,
    ]


@pytest.mark.parametrize(
    ("asked", "offered", "lacking"),
    [
        ({"gpus": 4}, ["gpu"], "4 GPUs"),
        ({"gpus": 5000}, [], "5,000 GPUs"),
        ({"gpus": 2, "gpu_type": "a100"}, ["gpu"], "2 a100 GPUs"),
        ({"gpus": 1, "gpu_type": "h100"}, [], "1 h100 GPU"),
        ({"gpus_per_node": 8}, [], "8 GPUs"),
        ({"memory_per_node_mb": 200 * 1024}, ["gpu"], "200 GB of memory on a node"),
        ({"memory_per_node_mb": 300 * 1024}, [], "300 GB of memory on a node"),
        ({"memory_per_cpu_mb": 300 * 1024}, [], "300 GB of memory on a node"),
        ({"memory_per_cpu_mb": 1024}, ["cpu", "gpu"], ""),
    ],
)
def test_without_nodes_only_queues_known_to_have_the_gpus_and_memory_are_offered(store, asked, offered, lacking):
    ran = {"submit": T - 9, "start": T - 8, "end": T - 7, "cpus": 8, "nodes": 2}
    large = {"job": "1", "queue": "gpu", "gpus": 8, "gpu_type": "a100", "memory_mb": 512 * 1024}
    archive(store, "oak", snapshot(T, ran | large, ran | {"job": "2", "queue": "cpu"}))
    Refresher(store, "oak").refresh()
    offers = ReadModel(ServiceSettings(), store, lambda: T).offers(Request(limit_s=600, **asked))
    assert [offer.queue for offer in offers if offer.start] == offered
    assert all(f"is known to have had {lacking}" in offer.unavailable for offer in offers if not offer.start)


@pytest.mark.parametrize("gpus", [4, 5000])
def test_the_demo_offers_no_cpu_queue_for_gpus(read_model, gpus):
    cpu, gpu = read_model.offers(Request(cpus=64, gpus=gpus, limit_s=4 * 3600))
    assert (cpu.start, gpu.start) == (None, None)
    assert cpu.unavailable.endswith(f"{gpus:,} GPUs")


def test_an_owner_sees_only_their_own_jobs(read_model, folder):
    with Store(folder / "demo.sqlite") as store:
        owners = dict(store.jobs("alder").select("job", "user").rows())
    everyone = read_model.waiting("alder", limit=1000).jobs
    owner = owners[everyone[0].job]
    other = next(job.job for job in everyone if owners[job.job] != owner)
    own = [job.job for job in everyone if owners[job.job] == owner]
    assert [job.job for job in read_model.waiting("alder", viewer=Viewer(owner, only_own=True)).jobs] == own
    assert {
        job.job
        for job in read_model.answer_jobs("alder", [], ForecastOptions(), viewer=Viewer(owner, only_own=True)).jobs
    } == set(own)
    with pytest.raises(NotFoundError):
        read_model.job("alder", other, viewer=Viewer(owner, only_own=True))
    with pytest.raises(NotFoundError):
        read_model.answer_jobs("alder", [other], ForecastOptions(), viewer=Viewer(owner, only_own=True))
    assert read_model.waiting("alder", search=owner).total == 0


def test_a_quiet_feed_is_stale_and_keeps_its_queue(store):
    clock = [T]
    read_model = ReadModel(
        ServiceSettings(systems={"oak": {"token": "t" * 16, "private_data": []}}), store, lambda: clock[0]
    )
    with pytest.raises(UnavailableError, match="no forecasts for oak yet"):
        read_model.queues("oak")
    archive(store, "oak", snapshot(T, {"job": "1", "submit": T - 5}))
    Refresher(store, "oak").refresh()
    read_model.reload()
    assert not read_model.system("oak").stale
    assert read_model.job("oak", "1").start
    clock[0] += 601
    assert (read_model.system("oak").stale, read_model.system("oak").counts.waiting) == (True, 1)
    assert read_model.readiness().problems == ("oak is stale",)
    answer = read_model.answer_jobs("oak", ["1"], ForecastOptions(), finishes=True)
    assert (answer.jobs[0].start, answer.jobs[0].finish) == (None, None)
    assert "last heard from 10 min ago" in answer.notes[0]


def test_a_system_that_is_left_out_of_the_settings_is_not_served(store):
    store.add_jobs("retired", jobs_of({"job": "1", "submit": T}))
    for systems, served in (({}, ["retired"]), ({"oak": {"feed": "slurm"}}, ["oak"])):
        assert [system.name for system in ReadModel(ServiceSettings(systems=systems), store).systems()] == served


def test_an_imported_log_is_served_as_of_its_end_with_karnaks_means(store):
    ran = [{"job": "1", "submit": T, "start": T + 10, "end": T + 110, "cpus": 2}]
    ran += [{"job": "2", "submit": T, "start": T + 30, "end": T + 330, "cpus": 4}]
    store.add_jobs("oak", jobs_of(*ran).drop("queue").pipe(job_table))
    Refresher(store, "oak").refresh()
    read_model = ReadModel(ServiceSettings(), store)
    assert (read_model.system("oak").as_of, read_model.system("oak").stale) == (T + 330, True)
    hour = read_model.queue("oak", "default").job_statistics[0]
    assert (hour.started.jobs, hour.started.cpus, hour.started.duration_s, hour.completed.duration_s) == (2, 3, 20, 200)
    assert read_model.job("oak", "2").ended == T + 330


@pytest.mark.parametrize(("order", "expected"), [(["2", "1"], [("2", 1), ("1", 2)]), ([], [("1", None), ("2", None)])])
def test_a_job_has_a_place_only_if_the_feed_gives_the_order(store, order, expected):
    jobs = jobs_of({"job": "1", "submit": T - 9}, {"job": "2", "submit": T - 5})
    archive(store, "oak", Report(bare_cluster("oak", T, jobs, order, None)))
    Refresher(store, "oak").refresh()
    assert [(job.job, job.position) for job in ReadModel(ServiceSettings(), store).waiting("oak").jobs] == expected


def test_the_track_record_holds_to_the_first_forecast(store):
    pending = jobs_of(*({"job": str(number), "submit": T} for number in range(4)))
    pending = pending.with_columns(position=1, estimate=pl.Series([T + 1000, None, None, None]))
    even = Distributions(np.tile(LEVELS * 1000, (4, 1)))
    keep_forecasts(store, "oak", T, pending, even)
    keep_forecasts(store, "oak", T + 50, pending, even.shifted(9000))
    store.add_jobs("oak", pending.with_columns(start=pl.Series([T + 600, T + 300, T + 2000, None])))
    day = track_record(store, "oak", T + 3000)[0]
    assert (day.jobs, day.errors.median_s, day.errors.mean_s, day.coverage) == (3, 200, 600, pytest.approx(2 / 3))
    assert (day.compared_jobs, day.compared_errors.mean_s, day.scheduler_errors.mean_s) == (1, 100, 400)


def test_retention_takes_first_forecasts_with_their_jobs(store):
    jobs = jobs_of({"job": "old", "submit": T, "start": T + 1, "end": T + 2}, {"job": "waits", "submit": T})
    store.add_jobs("oak", jobs)
    keep_forecasts(store, "oak", T, jobs.with_columns(position=1, estimate=T), Distributions(np.ones((2, len(LEVELS)))))
    store.forget_before("oak", T + 10)
    with store.database.reading() as connection:
        assert connection.exec_driver_sql("SELECT job FROM first_forecasts").scalars().all() == ["waits"]


def test_a_real_record_overrules_a_guess_and_a_late_snapshot_does_not(store):
    first, second = {"job": "1", "submit": T}, {"job": "2", "submit": T}
    early = snapshot(T + 10, first, second)
    for report in (early, snapshot(T + 70, second), early):
        archive(store, "oak", report)
    assert store.jobs("oak").select("end", "state").rows() == [(T + 70, "unknown"), (None, "pending")]
    archive(store, "oak", Report(ended=jobs_of(first | {"start": T + 20, "end": T + 30, "state": "failed"})))
    assert store.jobs("oak").select("start", "end", "state").row(0) == (T + 20, T + 30, "failed")


def test_a_snapshot_from_the_future_is_refused(store):
    with pytest.raises(InputError, match="clock"):
        archive(store, "oak", snapshot(time.time() + 7200, {"job": "1", "submit": T}))


@given(st.data())
def test_a_damaged_report_is_read_or_refused(data):
    packed = bytearray(zstd.decompress(encode_report(snapshot(T, {"job": "1", "submit": T}))))
    for _ in range(data.draw(st.integers(1, 4))):
        packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    with Store(":memory:") as store:
        try:
            count = archive(store, "oak", decode_report(zstd.compress(bytes(packed))))
        except InputError:
            count = 0
        assert store.jobs("oak").height == count


def test_reports_have_limits_and_a_version():
    with pytest.raises(InputError, match="format 2"):
        decode_report(encode_report(Report("of another shape", version=2)))
    with pytest.raises(InputError, match="more than 128 MiB"):
        decode_report(zstd.compress(bytes(2**27 + 2**21)))
