import gc
import sys

import click

from sparring.api.view import USUAL_PORT, view


@click.command("view")
@click.argument("run", required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help=f"The port.  [default: {USUAL_PORT}, or any free one]"
)
@click.option("--open/--no-open", default=None, help="Open a browser.  [default: on a terminal]")
def command(run: str | None, port: int | None, open: bool | None) -> None:
    """Browse this project's runs, on this machine only.

    RUN is the one to open first: a run's id, a run file or `latest`.
    """
    gc.set_threshold(500_000)  # a large run's lists are of plain tuples, with no cycle to find
    view(run, port=port, open=sys.stdout.isatty() if open is None else open)
