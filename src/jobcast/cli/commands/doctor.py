"""`jobcast doctor`."""

from dataclasses import asdict

import typer

from jobcast.cli.forecast_options import Server, System
from jobcast.cli.options import Json
from jobcast.cli.terminal import progress_bars, show_json, show_table


def doctor(server: Server = None, system: System = None, as_json: Json = False) -> None:
    """Show what jobcast can see on this cluster, and what any gap costs in accuracy."""
    from jobcast.login_node.doctor import FAILED, examine

    with progress_bars() as progress:
        findings = examine(progress, server, system)
    if as_json:
        show_json({"findings": list(map(asdict, findings))})
    else:
        rows = []
        for finding in findings:
            rows.append([finding.subject, finding.verdict, finding.seen])
            rows += [["", "", finding.cost]] if finding.cost else []
        show_table(["CHECK", "RESULT", "DETAIL"], rows, left=range(3))
    if any(finding.verdict == FAILED for finding in findings):
        raise typer.Exit(1)
