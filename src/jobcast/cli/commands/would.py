"""`jobcast would`: a job that has not been submitted."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from jobcast.cli.clock import Clock
from jobcast.cli.forecast_options import By, Confidence, Model, Refresh, Server, System, Timezone, Why
from jobcast.cli.forecast_text import say_notes, show_groups, show_offers
from jobcast.cli.options import Json
from jobcast.cli.terminal import progress_bars, show, show_json
from jobcast.core.errors import JobcastError, UsageError
from jobcast.login_node import questions
from jobcast.runtime.libraries import hurry


def _flag(*names: str, metavar: str, means: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=means)


def would(
    script: Annotated[
        Path | None, typer.Argument(metavar="SCRIPT", help="A batch script. Options override its directives.")
    ] = None,
    cpus: Annotated[str | None, _flag("--cpus", metavar="N", means="CPUs in all.")] = None,
    tasks: Annotated[str | None, _flag("--ntasks", "-n", metavar="N", means="As for sbatch.")] = None,
    task_cpus: Annotated[str | None, _flag("--cpus-per-task", "-c", metavar="N", means="As for sbatch.")] = None,
    limit: Annotated[str | None, _flag("--time", "--walltime", "-t", metavar="LIMIT", means="Like 4h.")] = None,
    nodes: Annotated[str | None, _flag("--nodes", "-N", metavar="N", means="A number, or a range like 2-4.")] = None,
    gpus: Annotated[str | None, _flag("--gpus", "-G", metavar="[TYPE:]N", means="GPUs in all.")] = None,
    gres: Annotated[str | None, _flag("--gres", metavar="gpu:[TYPE:]N", means="GPUs per node.")] = None,
    memory: Annotated[str | None, _flag("--mem", metavar="SIZE", means="Memory per node, like 16G.")] = None,
    partition: Annotated[str | None, _flag("--partition", "--queue", "-p", metavar="A,B", means="Only these.")] = None,
    resources: Annotated[list[str] | None, _flag("--resources", "-l", metavar="LIST", means="As for qsub.")] = None,
    qos: Annotated[str | None, _flag("--qos", "-q", metavar="NAME", means="In place of your default.")] = None,
    account: Annotated[str | None, _flag("--account", "-A", metavar="NAME", means="In place of your default.")] = None,
    constraint: Annotated[str | None, _flag("--constraint", "-C", metavar="FEATURES", means="As for sbatch.")] = None,
    name: Annotated[str | None, _flag("--job-name", "-J", metavar="NAME", means="Finds your similar jobs.")] = None,
    cpu_memory: Annotated[str | None, _flag("--mem-per-cpu", metavar="SIZE", means="As for sbatch.")] = None,
    array: Annotated[str | None, _flag("--array", "-a", metavar="INDICES", means="Like 1-100, or 1-100%10.")] = None,
    hint: Annotated[str | None, _flag("--hint", metavar="HINT", means="As for sbatch.")] = None,
    exclusive: Annotated[bool, typer.Option("--exclusive", help="Take whole nodes.")] = False,
    reservation: Annotated[str | None, _flag("--reservation", metavar="NAME", means="As for sbatch.")] = None,
    cluster: Annotated[str | None, _flag("--clusters", "-M", metavar="NAME", means="Ask this other cluster.")] = None,
    form: Annotated[str, _flag("--format", metavar="FORM", means="raw, group, labels or colour.")] = "raw",
    groups: Annotated[int | None, typer.Option(min=1, max=100, metavar="N", help="For group.  [default: 3]")] = None,
    labels: Annotated[str | None, _flag(metavar="A,B", means="For labels.  [default: Fast,Medium,Slow]")] = None,
    best: Annotated[bool, typer.Option("--best", help="Print only the name of the best partition.")] = False,
    by: By = None,
    confidence: Confidence = 90,
    why: Why = False,
    timezone: Timezone = None,
    server: Server = None,
    system: System = None,
    model: Model = "default",
    refresh: Refresh = False,
    as_json: Json = False,
) -> None:
    """Forecast when a job would start in each partition, if you submitted it now."""
    if best and (as_json or form != "raw"):
        raise UsageError("--best prints only a name, so it does not go with --json or --format")
    clock = Clock(timezone)
    options: dict[str, Any] = {"cpus": cpus, "time": limit, "nodes": nodes, "gpus": gpus, "mem": memory}
    options |= {"constraint": constraint, "ntasks": tasks, "cpus_per_task": task_cpus, "gres": gres}
    options |= {"partition": partition, "qos": qos, "account": account, "job_name": name}
    options["resources"] = ",".join(resources) if resources else None
    options |= {"mem_per_cpu": cpu_memory, "array": array, "hint": hint, "exclusive": exclusive or None}
    options |= {"reservation": reservation, "clusters": cluster, "model": model, "refresh": refresh}
    hurry()
    with progress_bars() as progress:
        answer = questions.would(
            script,
            format=form,
            groups=groups,
            labels=[] if labels is None else [label.strip() for label in labels.split(",")],
            confidence=confidence / 100,
            by=None if by is None else clock.read(by, time.time()),
            server=server,
            system=system,
            progress=progress,
            **options,
        )
    fits, term = any(offer.start for offer in answer.offers), answer.queue_term
    if best and not answer.best:
        reasons = "; ".join(f"{offer.partition}: {offer.unavailable or offer.caution}" for offer in answer.offers)
        where = f"only {term}s that you must name yourself, with --{term}" if fits else f"no {term}"
        raise JobcastError(f"the job fits {where} ({reasons})")
    if best:
        show(answer.best or "")
    elif as_json:
        show_json(asdict(answer))
    else:
        if form.lower() == "raw":
            show_offers(answer, clock, why=why)
        else:
            show_groups(answer, clock, in_colour=form.lower() in ("colour", "color"))
        advice = [one.words for one in (answer.advice, *answer.alternatives) if one]
        if why and answer.no_advice:
            advice.append(f"No advice: {answer.no_advice}.")
        for line in ["", *advice] if advice else ():
            show(line)
    say_notes(answer.notes)
    if not fits:
        raise JobcastError(f"the job fits no {term}")
