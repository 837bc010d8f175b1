"""A small invented file in each format, and what must hold for whatever a reader makes of any bytes."""

import json

import polars as pl

from jobcast.core.errors import JobcastError
from jobcast.core.jobs import JOB_SCHEMA, QUEUED_AT
from jobcast.core.reading import ReadOptions
from jobcast.io.read import Reading

T0 = 1_700_000_000  # 2023-11-14 22:13:20 UTC

SWF = """\
; UnixStartTime: 1700000000
; MaxNodes: 64 (of 128)
   1    0  10 100  4 -1 -1  8 3600 1024 1  7 3 9  2 -1 -1 -1
   2   20  30  -1 -1 -1 -1  2  600   -1 5  7 3 9  2 -1 -1 -1
   3   40   0  50  6 -1 -1 -1   -1   -1 0 -1 3 9 -1  4 -1 -1
"""

SACCT = """\
JobID|JobName|User|Partition|Submit|Eligible|Start|End|State|Timelimit|ReqTRES|NodeList|MaxRSS
7_1|fit|ann|gpu|2023-11-14T22:13:20|2023-11-14T22:13:20|2023-11-14T22:14:20|2023-11-14T22:24:20|COMPLETED|1-00:00:00|\
cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=32G,node=1|n1|
7_1.batch|batch|||2023-11-14T22:14:20|2023-11-14T22:14:20|2023-11-14T22:14:20|2023-11-14T22:24:20|COMPLETED|||n1|2048K
7_[2-5%2]|fit|ann|gpu|2023-11-14T22:13:20|2023-11-14T22:13:20|Unknown|Unknown|PENDING|UNLIMITED|cpu=8,node=1|\
None assigned|
8|plot|bob|cpu|2023-11-14T22:15:00|Unknown|2023-11-14T22:20:00|2023-11-14T22:20:00|CANCELLED by 5|Partition_Limit|\
cpu=1,node=1|None assigned|
"""

JOB_TABLE = """\
job_id,user,job_name,submit_time,start_time,end_time,cpus,time_limit,state
1,ann,fit,2023-11-14 22:13:20,2023-11-14 22:14:20,2023-11-14 22:24:20,1024,02:00:00,COMPLETED
2,bob,plot,2023-11-14 22:15:00,,,4,00:30:00,PENDING
"""

TASK_TABLE = "job,task,start,end,machine,input_bytes\nsort,1,0,12.5,n1,1000\nsort,2,1,,n2,\n"

PBS = f"""\
11/14/2023 23:13:20;Q;5.head;queue=short
11/14/2023 23:14:20;S;5.head;user=ann account="big lab" jobname=fit queue=short ctime={T0} qtime={T0} \
etime={T0 + 20} start={T0 + 60} Resource_List.nodes=2:ppn=8:gpus=1 Resource_List.walltime=100:00:00
11/14/2023 23:15:00;Q;6.head;queue=long
11/14/2023 23:24:20;E;5.head;user=ann account="big lab" jobname=fit queue=short ctime={T0} qtime={T0} \
etime={T0 + 20} start={T0 + 60} Resource_List.nodes=2:ppn=8:gpus=1 Resource_List.pmem=2gb \
Resource_List.walltime=100:00:00 end={T0 + 660} Exit_status=0
"""

NEXTFLOW = """\
task_id\tname\tstatus\tsubmit\tduration\trealtime\t%cpu\tpeak_rss
1\tALIGN (a)\tCOMPLETED\t2023-11-14 22:13:20.000\t1m 40s\t1m 10s\t93.5%\t1.5 GB
2\tALIGN (b)\tCACHED\t2023-11-13 22:13:20.000\t5m\t4m\t90%\t1 GB
3\tSORT\tFAILED\t2023-11-14 22:15:00.000\t2s\t500ms\t-\t-
"""

GOOGLE_EVENTS = "".join(
    f"{time_s * 10**6},,42,{task},900,{event},dXNlcg==,1,9,0.01,0.02,1.5e-05,0\n"
    for time_s, task, event in [
        (0, 0, 1), (700, 1, 0), (710, 1, 1), (800, 1, 2), (805, 1, 1), (900, 0, 4), (1505, 1, 4), (1600, 2, 1),
    ]
)  # fmt: skip
GOOGLE_USAGE = "".join(
    f"{begin * 10**6},{end * 10**6},42,1,900,{','.join(str(field / 100) for field in range(5, 20))}\n"
    for begin, end in [(1200, 1500), (1500, 1505)]
)

ALIBABA_2017 = "100,160,3,9,77,Terminated,1,1,1.5,0.5,0.02,0.01\n0,0,3,9,,Waiting,0,1,,,,\n"
ALIBABA_2018 = "ins_1,M2,j_3,1,Terminated,100,160,m_77,1,1,50,150,0.1,0.2\nins_2,M2,j_3,1,Running,110,0,m_7,1,1,,,,\n"


def gridengine_row(*, start=T0 + 60, task=0, failed=0, category="-l h_rt=1:00:00,mem_free=2G", part="NONE", scale=1):
    times = [time * scale for time in (T0 if start else 0, start, start and start + 600)]
    head = ["all.q", "n1", "lab", "ann", "fit", 12, "sge", 0, *times, failed, 0, 600, *[0] * 17]
    tail = ["NONE", "dept", "smp", 4, task, 1.5, 0.1, 0.0, category, 0.0, part, 1024, 0, 0]
    return ":".join(map(str, head + tail)) + "\n"


def lsf_row(*, start=T0 + 60, hosts=("2*n1", "2*n2"), status=64, index=0, command="run", reason=0):
    job = ["JOB_FINISH", "10.1", T0 + 660, 31, 500, 0, 4, T0, 0, 0, start, "ann", "normal", *[""] * 9, 0]
    run = [len(hosts), *hosts, status, 1.0, "fit", command, *[0] * 19, "", "lab", 0, 4, "", "", index, 0, 0]
    later = ["", "", "", "", 0, "", reason, "", -1, "", "", "", "", -1, "", "", 0, "", 0, "", "", 1, 7, "x", 0, 7200]
    quoted = (
        '"{}"'.format(value.replace('"', '""')) if isinstance(value, str) else value for value in job + run + later
    )
    return " ".join(map(str, quoted)) + "\n"


def glue2_activity(job, state, seen, **fields):
    times = {name: f"2023-11-14T{clock}Z" for name, clock in fields.items() if name.endswith("Time")}
    return {
        "LocalIDFromManager": job,
        "ID": f"urn:glue2:ComputingActivity:{job}.oak",
        "State": [f"ipf:{state}"],
        "CreationTime": f"2023-11-14T{seen}Z",
        "SubmissionTime": "2023-11-14T22:13:20Z",
        "RequestedSlots": 64,
        "RequestedTotalWallTime": 460800,
    } | fields | times  # fmt: skip


def spark_task(task_id, index, launch_s, finish_s=None, reason="Success", stage=0):
    info = {"Task ID": task_id, "Index": index, "Launch Time": (T0 + launch_s) * 1000, "Host": "n1", "Executor ID": "1"}
    event = {"Event": "SparkListenerTaskStart", "Stage ID": stage, "Stage Attempt ID": 0, "Task Info": info}
    if finish_s is None:
        return event
    return event | {
        "Event": "SparkListenerTaskEnd",
        "Task End Reason": {"Reason": reason},
        "Task Info": info | {"Finish Time": (T0 + finish_s) * 1000},
        "Task Metrics": {"JVM GC Time": 250, "Input Metrics": {"Bytes Read": 4096}},
    }


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


SPARK_EVENTS = [
    {"Event": "SparkListenerLogStart", "Spark Version": "3.5.1"},
    {"Event": "SparkListenerEnvironmentUpdate", "Spark Properties": {"spark.speculation": "true", "x.password": "p"}},
    {"Event": "SparkListenerApplicationStart", "App Name": "etl", "App ID": "app-1", "Timestamp": T0 * 1000},
    {"Event": "org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart", "executionId": 4, "description": "q"},
    {
        "Event": "SparkListenerStageSubmitted",
        "Stage Info": {"Stage ID": 0, "Stage Name": "count at etl.py:9", "Number of Tasks": 3, "Details": "etl.py:9"},
        "Properties": {"spark.sql.execution.id": "4"},
    },
    spark_task(0, 0, 1),
    spark_task(1, 1, 2),
    spark_task(0, 0, 1, 11),
    spark_task(1, 1, 2, 4, "ExceptionFailure"),
    spark_task(2, 1, 5),
    spark_task(0, 0, 1, 11, "Resubmitted"),
]

SLURM_ACCOUNTED = {
    "job_id": 9,
    "name": "fit",
    "user": "ann",
    "nodes": "n1",
    "array": {"job_id": 7, "task_id": {"set": True, "infinite": False, "number": 0}, "task": ""},
    "state": {"current": ["COMPLETED"], "reason": "None"},
    "time": {"submission": T0, "eligible": T0, "start": T0 + 60, "end": T0 + 660, "limit": {"set": True, "number": 30}},
    "tres": {"requested": [{"type": "cpu", "count": 8}, {"type": "gres", "name": "gpu:a100", "count": 2}]},
    "required": {"memory_per_cpu": {"set": True, "number": 512}},
}
SLURM_QUEUED = {
    "job_id": 10,
    "job_state": "PENDING",
    "submit_time": T0,
    "eligible_time": T0,
    "start_time": T0 + 9000,
    "end_time": T0 + 9900,
    "nodes": "",
    "node_count": 2,
    "time_limit": 0xFFFFFFFF,
    "tres_per_node": "gres:gpu:2",
}

SAMPLES = {
    "swf": SWF,
    "sacct": SACCT,
    "slurm-accounting": json.dumps({"jobs": [SLURM_ACCOUNTED]}, indent=1),
    "slurm-queue": json.dumps({"jobs": [SLURM_QUEUED]}),
    "pbs": PBS,
    "gridengine": gridengine_row() + gridengine_row(task=2),
    "lsf": lsf_row() + lsf_row(index=2),
    "glue2": json.dumps({"ComputingActivity": [glue2_activity("1", "running", "22:20:00", StartTime="22:14:20")]}),
    "job-table": JOB_TABLE,
    "job-lines": json_lines([{"id": 1, "submit": T0, "wait_min": 2, "run": "1h", "memory": "4G"}]),
    "task-table": TASK_TABLE,
    "spark": json_lines(SPARK_EVENTS),
    "nextflow": NEXTFLOW,
    "google": GOOGLE_EVENTS,
    "alibaba-2017": ALIBABA_2017,
    "alibaba-2018": ALIBABA_2018,
}


def read_any(path, options=None, *, as_tasks=False):
    reading = Reading(path, options or ReadOptions())
    return reading.tasks().tasks if as_tasks or reading.holds_tasks() else pl.concat(reading.job_batches())


def assert_sound_or_refused(path, options=None, *, as_tasks=False):
    try:
        table = read_any(path, options, as_tasks=as_tasks)
    except JobcastError:
        return
    start, end = pl.col("start"), pl.col("end")
    faults = [pl.col("job").is_null(), end < start, ~start.is_finite(), ~end.is_finite()]
    if "submit" in table.columns:
        assert table.schema == JOB_SCHEMA
        faults += [~pl.col("submit").is_finite().fill_null(False), start < QUEUED_AT, pl.col("limit_s") <= 0]
    else:
        faults += [pl.col("task").is_null(), pl.col("duration") < 0, ~pl.col("duration").is_finite()]
    faults.append(pl.any_horizontal(pl.col(pl.String).str.contains(r"[\x00-\x08\x0b-\x1f\x7f]")))
    assert table.filter(pl.any_horizontal(faults)).is_empty(), table
