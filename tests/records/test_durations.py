import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jobcast.core.durations import format_duration, format_span, parse_duration_s, round_ticks
from jobcast.core.errors import UsageError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("8w", 4_838_400), ("1h30m", 5400), ("1.5 h", 5400), ("4:00:00", 14_400), ("2-00:00:01", 172_801), ("90", 90)],
)
def test_reads_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1h", "1:30", "1h soon", "nan"])
def test_refuses_what_is_no_clear_duration(text):
    with pytest.raises(UsageError, match="not a duration"):
        parse_duration_s(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (2.54, "2.5 s"), (720, "12 min"), (3599, "1 h"), (4200, "1 h 10"), (273_600, "3 d 4 h")],
)
def test_writes_at_most_two_units(seconds, text):
    assert format_duration(seconds) == text


def test_what_took_any_time_did_not_take_none():
    assert [format_span(seconds) for seconds in (0, 0.02, 0.06)] == ["0 s", "under 0.1 s", "0.1 s"]


def test_a_runs_parts_and_sums_are_written_alike():
    texts = {59.4: "59 s", 59.6: "1 min", 333: "5 min 33 s", 599.7: "10 min", 6007: "1 h 40", -6007: "-1 h 40"}
    texts |= {172_790: "48 h", 4e6: "1,111 h"}
    assert {seconds: format_span(seconds) for seconds in texts} == texts


@given(st.floats(0.01, 1e15))
@example(160)
def test_an_axis_has_a_few_ticks_whose_labels_are_exact(last_s):
    zero, *ticks = round_ticks(last_s).items()
    assert zero == (0, "0")
    assert 1 <= len(ticks) <= 4
    for at_s, label in ticks:
        amount, unit = label.replace(",", "").split()
        assert at_s == pytest.approx(int(amount) / 1000 if unit == "ms" else parse_duration_s(amount + unit))
        assert at_s <= last_s * 1.001
