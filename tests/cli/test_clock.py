from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from jobcast.cli.clock import Clock
from jobcast.core.errors import UsageError

CLOCK = Clock("Europe/Paris")
NOW = datetime(2027, 3, 27, 18, tzinfo=ZoneInfo("Europe/Paris")).timestamp()  # The clocks go forward that night.


@pytest.mark.parametrize(
    ("text", "hours", "spelled"),
    [
        ("20:30", 2.5, "20:30"),
        ("17:00", 22, "Sun 17:00"),
        ("tomorrow 19:00", 24, "Sun 19:00"),
        ("90m", 1.5, "19:30"),
        ("2027-04-06T19:00", 240, "6 Apr 19:00"),
        ("2027-03-27T18:00Z", 1, "19:00"),
    ],
)
def test_times_are_read_and_written_in_the_users_zone(text, hours, spelled):
    assert CLOCK.read(text, NOW) == NOW + hours * 3600
    assert CLOCK.spell(NOW + hours * 3600, NOW) == spelled


@pytest.mark.parametrize("text", ["", "17", "25:00", "2020-01-01", "9999-12-31", "9" * 400 + "w", "soon"])
def test_an_unclear_or_past_time_is_refused(text):
    with pytest.raises(UsageError):
        CLOCK.read(text, NOW)


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "Europe"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(UsageError, match="no time zone"):
        Clock(name)
