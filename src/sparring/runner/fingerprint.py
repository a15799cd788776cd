"""What must be the same for a run to be resumed."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec

from sparring.core.errors import UsageError
from sparring.core.tracebacks import Locations
from sparring.core.values import snapshot

_SOURCE = (".py", ".js", ".mjs", ".cjs", ".ts", ".go", ".rs", ".java", ".rb", ".toml", ".yaml", ".yml", ".j2", ".jinja")
_PROMPT = re.compile(r"prompt|instruction|skill", re.I)
_NOT_SOURCE = frozenset({"__pycache__", "node_modules", "site-packages", "recordings", "build", "dist", "target"})
_MOST_ENTRIES = 20_000
_ADDRESS = re.compile(rb" at 0x[0-9a-f]+")


def file_digests(root: Path, data: Iterable[Path], leave_out: Iterable[Path]) -> dict[str, str]:
    digests, locations, outputs = {}, Locations(root), set(leave_out)
    for path in (*_source_files(root), *data):
        with suppress(OSError):
            if path not in outputs:
                digests[f"the file {locations.relative(path)}"] = _digest(path)
    return digests


def _digest(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = crc32(block, total)
    return f"{total:08x}"


def _source_files(root: Path) -> Iterator[Path]:
    """Code, settings and prompts, from the top down."""
    folders, seen = deque([str(root)]), 0
    while folders and seen < _MOST_ENTRIES:
        with suppress(OSError):
            entries = sorted(os.scandir(folders.popleft()), key=lambda entry: entry.name)
            seen += len(entries)
            if any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries) and seen > len(entries):
                continue
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _NOT_SOURCE:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif (entry.name.endswith(_SOURCE) or _PROMPT.search(entry.path, len(str(root)))) and entry.is_file():
                    yield Path(entry.path)


def row_digest(row: Any) -> int:
    return crc32(_ADDRESS.sub(b"", msgspec.json.encode(snapshot(row))))


def refuse_changes(run_id: str, then: Mapping[str, str], now: Mapping[str, str]) -> None:
    changes = []
    for key in dict.fromkeys([*then, *now]):
        if then.get(key) == now.get(key):
            continue
        if key.startswith("the file "):
            changes.append(f"{key} {'is new' if key not in then else 'has changed' if key in now else 'is gone'}")
        else:
            changes.append(f"{key} was {then.get(key)} and is now {now.get(key)}")
    if changes:
        more = f"; and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise UsageError(f"The run {run_id} can't be resumed: {'; '.join(changes[:5])}{more}. Run without --resume.")
