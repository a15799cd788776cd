import sys
from contextlib import redirect_stdout

import click
import msgspec

from sparring.api.recordings import lines, recordings
from sparring.cli.options import only_json


@click.command("recordings")
@click.option("--prune", is_flag=True, help="Delete those that belong to no eval.")
@click.option("--recordings", "folder", metavar="DIR", help="Where they are kept.  [default: evals/recordings]")
@click.option("--env-file", metavar="F", help="Load this in place of .env.")
@click.option("--json", is_flag=True, help="Print them as JSON.")
def command(prune: bool, folder: str | None, env_file: str | None, json: bool) -> None:
    """List the recordings, with their models and ages."""
    with only_json(json):
        with redirect_stdout(sys.stderr):
            found = recordings(folder, env_file, prune)
        click.echo(msgspec.json.encode(found).decode() if json else "\n".join(lines(found)))
