"""Finds the evals in a project's files."""

import os
from collections.abc import Sequence
from pathlib import Path

from sparring.core.errors import UsageError
from sparring.core.values import clean
from sparring.evals.definition import DEFINED, Eval
from sparring.runner.project import PACKAGE, import_file


def eval_files(root: Path) -> dict[str, Path]:
    """By the id that each gives to its evals' first part."""
    folder = root / PACKAGE
    if not folder.is_dir():
        raise UsageError(f"There is no evals/ folder in {root}. `sparring init` writes a first agent and eval.")
    found = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name[0] not in "._" and name != "node_modules"]
        for name in names:
            if name.endswith(".py") and name[0] not in "._":
                path = Path(parent, name)
                found[clean(path.relative_to(folder).as_posix()[:-3])] = path
    found.pop("config", None)
    return dict(sorted(found.items()))


def beneath(id: str, parent: str) -> bool:
    """An id selects itself, its twin and everything beneath it."""
    return not parent or (id.startswith(parent) and id[len(parent) :].partition("/")[0] in ("", "@recorded"))


def discover(root: Path, ids: Sequence[str] = ()) -> dict[str, Eval]:
    """Imports only the files in which `ids` could be, so that a broken file blocks no other."""
    files = eval_files(root)
    wanted = {name: path for name, path in files.items() if any(beneath(name, i) or beneath(i, name) for i in ids)}
    evals: dict[str, Eval] = {}
    DEFINED.clear()
    for name, path in (wanted if ids else files).items():
        evals |= evals_in(name, path, root)
    return evals


def evals_in(prefix: str, path: Path, root: Path) -> dict[str, Eval]:
    """One file's, by id."""
    module = import_file(path, root)
    named = {value: name for name, value in vars(module).items() if type(value) is Eval}
    for made in [made for made in DEFINED if getattr(made.function, "__module__", None) == module.__name__]:
        DEFINED.remove(made)
        if made not in named:
            line = getattr(getattr(made.function, "__code__", None), "co_firstlineno", 1)
            raise UsageError(
                f"{path.relative_to(root).as_posix()}:{line}: the eval {made.function.__name__!r} would never run."
                " Each eval needs a name of its own at the top of its file; for many alike, use `cases`."
            )
    return {f"{prefix}/{name}": made for made, name in named.items()}
