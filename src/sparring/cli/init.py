from pathlib import Path

import click

from sparring.api.init import init


@click.command("init")
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write a first agent and eval, which pass with no key."""
    written, kept = init(folder)
    for name in written:
        click.echo(f"Wrote {folder / name}")
    for name in kept:
        click.echo(f"Kept  {folder / name}, which already exists")
    click.echo("Next: sparring run")
