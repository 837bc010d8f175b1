"""The options of the commands that forecast for a live cluster."""

from typing import Annotated

import typer

Confidence = Annotated[
    float, typer.Option(min=1, max=99, metavar="PERCENT", help="The chance that the interval holds the outcome.")
]
By = Annotated[
    str | None, typer.Option(metavar="TIME", help="Also give the chance by then: 17:00, 2027-01-31T09:00 or 2h.")
]
Why = Annotated[bool, typer.Option("--why", help="Give the reasons for every forecast, however many there are.")]
Timezone = Annotated[str | None, typer.Option(metavar="NAME", help="The zone of times.  [default: this host's]")]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Ask this jobcast service, or with 'none' the scheduler.  [default: the site's]"),
]
System = Annotated[str | None, typer.Option(metavar="NAME", help="The cluster's name at that service.")]
Model = Annotated[str, typer.Option(metavar="NAME", help="The model of waits, named as in a backtest.")]
Refresh = Annotated[
    bool, typer.Option("--refresh", help="Ask the scheduler again for the limits and history in the cache.")
]
