"""Why a job will wait, in plain words. No sentence names another job, user or account."""

from collections.abc import Mapping

from jobcast.records.durations import format_duration

REASON_FEATURES = (
    *("queue.jobs_ahead", "user.running", "user.earlier_jobs"),
    *("alone_s", "gpus", "hardware.gpu_load", "size.last_wait_s"),
)
_NOTABLE_WAIT_S = 60


def wait_reasons(features: Mapping[str, float]) -> list[str]:
    """Sentences, most telling first, from one job's features. Missing features are NaN, and compare as false."""
    ahead, running, own = features["queue.jobs_ahead"], features["user.running"], features["user.earlier_jobs"]
    line = f"{_jobs(ahead, 'is', 'are')} ahead in this partition" if ahead else "no job is ahead in this partition"
    if running > 0:
        line += f", and you already have {running:,.0f} running"
    reasons = [line]
    if own > 0:
        reasons.append(f"{_jobs(own, 'was', 'were')} queued by you before this one")
    if features["alone_s"] > 0:
        scarce = "GPUs" if features["gpus"] > 0 and features["hardware.gpu_load"] > 1 else "CPUs"
        reasons.append(f"running jobs should free enough {scarce} in about {format_duration(features['alone_s'])}")
    if (recent_s := features["size.last_wait_s"]) >= _NOTABLE_WAIT_S:
        reasons.append(f"the last job of this size to start had waited {format_duration(recent_s)}")
    return reasons


def _jobs(count: float, one: str, many: str) -> str:
    return f"1 job {one}" if count == 1 else f"{count:,.0f} jobs {many}"
