"""What the pool and a worker say to each other, a line of JSON each. The pool closes the stream to end a worker."""

import io
import pickle
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sparring.api.options import RunOptions
from sparring.api.project import Suite
from sparring.core.errors import UsageError, describe
from sparring.core.results import Verdict


class _Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Hello(_Message):
    version: str
    number: int
    job: bytes
    """From `pack`."""
    root: str
    """The project's, from the worker's working folder."""
    path: list[str]
    """More for `sys.path`."""
    away: bool
    """It has a copy of the project, so what it records must be sent back."""


class Open(_Message):
    position: int
    id: str
    digest: int


class Play(_Message):
    position: int
    trial: int


class Conclude(_Message):
    position: int
    verdict: Verdict
    passes: int
    graded: int
    trials: list[tuple[int, Verdict]]


class Ready(_Message):
    identity: str
    target: dict[str, Any]
    alone: bool


class Refused(_Message):
    why: str


class Repeatable(_Message):
    """This trial is scripted or replayed, so it may be played again if its worker is lost."""

    position: int
    trial: int


class Played(_Message):
    position: int
    result: Raw
    alone: bool


class Recorded(_Message):
    file: str
    content: bytes | None
    """None if the recording was removed."""


class Concluded(_Message):
    position: int


class Closed(_Message):
    problems: list[str]
    notes: list[str]
    tools: dict[str, list[str]]


Order = Open | Play | Conclude
Report = Ready | Refused | Repeatable | Played | Recorded | Concluded | Closed
ORDERS: msgspec.json.Decoder[Order] = msgspec.json.Decoder(Order)
REPORTS: msgspec.json.Decoder[Report] = msgspec.json.Decoder(Report)


def line(message: _Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def pack(suite: Suite, options: RunOptions, root: Path) -> bytes:
    """Paths in the project are kept relative to its root. Reporters stay behind."""

    class Packer(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if isinstance(value, Path) and value.is_relative_to(root):
                return value.relative_to(root).as_posix()
            return "" if any(value is reporter for reporter in options.reporters) else None

    packed = io.BytesIO()
    try:
        Packer(packed).dump((suite, options))
    except Exception as error:
        raise UsageError(
            f"Workers can't be handed this run's target, judge or evaluators ({describe(error)})."
            " Name them as `module:attr`, or in evals/config.py."
        ) from None
    return packed.getvalue()


def unpack(job: bytes, root: Path) -> tuple[Suite, RunOptions]:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, relative: str) -> Path | None:
            return root / relative if relative else None

    suite, options = Unpacker(io.BytesIO(job)).load()
    options.root, options.env_file = root, None
    return suite, options
