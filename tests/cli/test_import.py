import polars as pl
import pytest

from jobcast.core.errors import InputError
from jobcast.core.reading import ReadOptions
from jobcast.io.read import read_jobs
from jobcast.store.importing import import_jobs
from jobcast.store.store import Store
from tests.support import postgres
from tests.support.command import assert_refused, jobcast


def log(path, numbers, ended=True):
    rows = (f"{n},{1_700_000_000 + n},{1_700_000_100 + n},{1_700_000_200 + n if ended else ''}\n" for n in numbers)
    path.write_text("job,submit,start,end\n" + "".join(rows))
    return str(path)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    is_file = request.param == "sqlite"
    with Store(tmp_path / "db" if is_file else postgres.shared().new_database()) as store:
        yield store


def test_overlapping_files_add_nothing_twice_and_undo_nothing(store, tmp_path):
    files = [log(tmp_path / "a.csv", range(10)), log(tmp_path / "b.csv", range(5, 12), ended=False)]
    results = [import_jobs(store, "oak", [file], ReadOptions()) for file in (*files, files[0])]
    assert [(result.read, result.added) for result in results] == [(10, 10), (7, 2), (10, 0)]
    assert (store.jobs("oak").height, store.jobs("oak")["end"].count()) == (12, 10)


def test_a_failure_in_a_later_file_leaves_nothing(store, tmp_path):
    (tmp_path / "b.csv").write_text("this is no log")
    files = [log(tmp_path / "a.csv", range(10)), str(tmp_path / "b.csv")]
    with pytest.raises(InputError, match=r"b\.csv"):
        import_jobs(store, "oak", files, ReadOptions())
    assert store.systems() == []


def test_attempts_that_share_a_submission_are_all_kept(store, tmp_path):
    rows = [(100, 110, 200, "requeued"), (200, 250, 300, "completed")]
    lines = (f"7,{10**9 + 100},{10**9 + a},{10**9 + b},{10**9 + c},{state}\n" for a, b, c, state in rows)
    (tmp_path / "a.csv").write_text("job,submit,eligible,start,end,state\n" + "".join(lines))
    assert [import_jobs(store, "oak", [str(tmp_path / "a.csv")], ReadOptions()).added for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_such_attempts_stay_apart_across_files_in_any_order(store, tmp_path, order):
    rows = [(100, 110, 200, "requeued"), (200, 250, 300, "requeued"), (400, 450, 500, "completed")]
    for turn in (*order, *order):
        *times, state = rows[turn]
        line = ",".join(["7", *(str(10**9 + time) for time in (100, *times)), state])
        (tmp_path / "a.csv").write_text(f"job,submit,eligible,start,end,state\n{line}\n")
        import_jobs(store, "oak", [str(tmp_path / "a.csv")], ReadOptions())
    assert store.jobs("oak").select(pl.col("submit", "start", "end") - 10**9, "state").rows() == rows


def test_the_command_counts_what_it_added_and_refuses_odd_names(tmp_path):
    file = log(tmp_path / "a.csv", range(3))
    (tmp_path / "a.toml").write_text('database = "oak.sqlite"\n[systems.oak]\nfeed = "agent"')  # It lacks its token.
    result = jobcast("import", file, "--system", "oak", "--config", "a.toml", cwd=tmp_path)
    assert result.stdout == "Read 3 jobs: 3 new, 0 already known. oak now has 3 in oak.sqlite.\n"
    assert (tmp_path / "oak.sqlite").exists()
    assert_refused(jobcast("import", file, "--system", "../oak", cwd=tmp_path), "'../oak'", exit_code=2)


OSLO = ReadOptions(timezone="Europe/Oslo")
LOCAL_LOG = """\
JobID|Submit|Start|End|State
1|2025-03-29T08:00:00|2025-03-29T08:15:00|2025-03-29T09:00:00|REQUEUED
1|2025-03-29T09:00:00|2025-03-29T09:15:00|2025-03-29T10:00:00|COMPLETED
2|2025-03-30T01:00:00|2025-03-30T04:00:00|2025-03-30T05:00:00|COMPLETED
3|2025-03-30T09:00:00|Unknown|Unknown|PENDING
"""


def test_times_without_a_zone_are_stored_only_once_it_is_known(write, tmp_path):
    arguments = ("import", write(LOCAL_LOG), "--system", "oak")
    assert_refused(jobcast(*arguments, cwd=tmp_path), "nothing was stored", "--timezone")
    with Store(tmp_path / "jobcast.sqlite") as store:
        assert store.systems() == []
        jobcast(*arguments, "--config", write('[systems.oak]\ntimezone = "Europe/Oslo"'), cwd=tmp_path)
        assert store.jobs("oak").equals(read_jobs(arguments[1], OSLO).jobs)


@pytest.mark.parametrize("first_zone", [None, "UTC", "America/Chicago", "Asia/Kolkata"])
def test_a_second_import_corrects_the_zone_of_the_first(store, write, first_zone):
    file = write(LOCAL_LOG)
    if first_zone:
        import_jobs(store, "oak", file, ReadOptions(timezone=first_zone))
    else:
        store.add_jobs("oak", read_jobs(file).jobs)  # As the first release did.
    assert [import_jobs(store, "oak", file, OSLO).added for _ in range(2)] == [0, 0]
    assert store.jobs("oak").equals(read_jobs(file, OSLO).jobs)


def test_an_attempt_one_hour_after_another_is_not_taken_for_a_misread_one(store, write):
    header, first, second, *_ = LOCAL_LOG.splitlines()
    for row in (second, first):
        import_jobs(store, "oak", write(f"{header}\n{row}\n"), OSLO)
    assert store.jobs("oak")["state"].to_list() == ["requeued", "completed"]


def test_of_several_clusters_only_the_systems_own_is_stored(store, write):
    file = write("JobID|Cluster|Submit|Start\n1|oak|1700000000|1700000005\n2|elm|1700000000|1700009000\n")
    import_jobs(store, "oak", file, ReadOptions())
    with pytest.raises(InputError, match="'oak', 'elm'; choose one with --cluster"):
        import_jobs(store, "ash", file, ReadOptions())
    import_jobs(store, "ash", file, ReadOptions(cluster="elm"))
    assert [store.jobs(system)["job"].to_list() for system in ("oak", "ash")] == [["1"], ["2"]]


def test_tasks_that_share_their_arrays_id_are_all_stored_once(store, tmp_path):
    file = log(tmp_path / "a.csv", [7, 7, 7, 8])
    assert [import_jobs(store, "oak", file, ReadOptions()).added for _ in range(2)] == [4, 0]
