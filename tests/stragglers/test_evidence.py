import numpy as np
import pytest

from jobcast.stragglers.diagnosis.evidence import UsualLevels
from jobcast.stragglers.metrics import Glossary


@pytest.mark.parametrize(
    ("metric", "level", "usual", "words"),
    [
        ("gc_time_s", 0.22, 0, "spends 22% of its time collecting garbage, where the median is 0%"),
        ("jvmGcTime_ms", 220, 0, "spends 22% of its time collecting garbage, where the median is 0%"),
        ("disk_spill_bytes", 2**30, 0, "has 1,024 MiB of disk spill, where most have none"),
        ("scheduler_delay_s", 12, 0, "has 12 s of scheduler delay, where most have none"),
        ("scheduler_delay_s", 12, 2, "has 6 times the median scheduler delay"),
        ("shuffle_write_bytes", 0, 2**21, "has no shuffle write, where the median is 2 MiB"),
        ("page_faults", 300, 0, "has page faults of 300 a second, where most have none"),
        ("cpu_time_s", np.nan, 1, "has not reported CPU time"),
        ("beam_energy", 3, 1, "has 3 times the median beam_energy"),
    ],
)
def test_evidence_is_in_words_but_for_names_that_the_user_coined(metric, level, usual, words):
    levels = UsualLevels([metric], [Glossary({})[metric]], np.full((3, 1), float(usual)))
    assert levels.describe(0, level) == words
