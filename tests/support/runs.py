"""Small finished runs, as their engines write them."""

import heapq

from tests.support.samples import json_lines

T0 = 1_700_000_000
OUT_OF_MEMORY = {"Reason": "ExceptionFailure", "Class Name": "java.lang.OutOfMemoryError", "Description": "heap"}


def spark_stage(stage, start_s, durations_s, description="etl", *, slots=None, records=None, failing=(), parents=()):
    """The `failing` tasks run twice."""
    info = {"Stage ID": stage, "Stage Name": f"count at etl.py:{len(description)}", "Number of Tasks": len(durations_s)}
    info |= {"Submission Time": 1000 * (T0 + start_s), "Parent IDs": list(parents)}
    properties = {"spark.job.description": description}
    yield {"Event": "SparkListenerStageSubmitted", "Stage Info": info, "Properties": properties}
    free = [start_s] * (slots or len(durations_s))
    for index, duration_s in enumerate(durations_s):
        for attempt, reason in enumerate([OUT_OF_MEMORY] * (index in failing) + [{"Reason": "Success"}]):
            launch_s = free[0] + attempt * duration_s
            task = {"Task ID": 1000 * stage + 2 * index + attempt, "Index": index, "Attempt": attempt}
            task |= {"Host": f"h{index % 4}", "Executor ID": "1", "Launch Time": 1000 * (T0 + launch_s)}
            task["Finish Time"] = 1000 * (T0 + launch_s + duration_s)
            metrics = {"Input Metrics": {"Records Read": records[index]}} if records else {}
            ended = {"Task Info": task, "Task End Reason": reason, "Task Metrics": metrics}
            yield {"Event": "SparkListenerTaskEnd", "Stage ID": stage, **ended}
        heapq.heapreplace(free, launch_s + duration_s)
    yield {"Event": "SparkListenerStageCompleted", "Stage Info": info | {"Completion Time": 1000 * (T0 + max(free))}}


def spark_log(path, *stages, cores=8, failed_jobs=0, executor_after_s=0):
    events = [event for stage in stages for event in stage]
    executor = {
        "Executor ID": "1",
        "Timestamp": 1000 * (T0 + executor_after_s),
        "Executor Info": {"Total Cores": cores},
    }
    end_ms = max(event.get("Stage Info", {}).get("Completion Time", 0) for event in events)
    first = [
        {"Event": "SparkListenerLogStart", "Spark Version": "3.5.1"},
        {"Event": "SparkListenerApplicationStart", "App ID": "app", "Timestamp": 1000 * T0},
        {"Event": "SparkListenerExecutorAdded", **executor},
    ]
    last = [{"Event": "SparkListenerJobEnd", "Job Result": {"Result": "JobFailed"}}] * failed_jobs
    path.write_text(json_lines([*first, *events, *last, {"Event": "SparkListenerApplicationEnd", "Timestamp": end_ms}]))
    return path


def sacct(path, *rows):
    """Each row has a job's id, start and run time, and any other of sacct's fields."""
    usual = {"JobName": "fit", "State": "COMPLETED", "NodeList": "n1", "AllocCPUS": 1, "Submit": T0, "MaxRSS": ""}
    full = [
        usual | {"JobID": job, "Start": T0 + start, "End": T0 + start + ran} | rest for job, start, ran, rest in rows
    ]
    names = list(dict.fromkeys(name for row in full for name in row))
    lines = [names, *([row.get(name, "") for name in names] for row in full)]
    path.write_text("".join("|".join(map(str, line)) + "\n" for line in lines))
    return path
