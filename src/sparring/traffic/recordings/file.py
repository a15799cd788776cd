"""The recording's file: JSON, laid out to be read and diffed. docs/recordings.md describes it.

Files in every released format must open for ever. So a change that an older release would misread takes a new number,
and `decode` goes on reading the old ones.
"""

import re
from datetime import datetime
from typing import Any, get_args

import msgspec
from msgspec import Struct

from sparring.core.errors import DataError
from sparring.traffic.recordings import chunks, history
from sparring.traffic.recordings.layout import lay_out
from sparring.traffic.recordings.records import Answered, Asked, Call, NewerFormat, Part, Recording, Run

FORMAT = 1

_CONFLICT = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.M)
_AGAIN = "Record it again with: sparring run --record"


class _Version(Struct):
    sparring_recording: int


class _Call(Struct, gc=False):
    api: str
    url: str
    request: Any
    response: Answered
    model: str | None = None
    reply: Any = None
    branch: str | None = None
    overlapped: bool = False


class _File(Struct):
    eval: str
    recorded_at: str
    trials: int
    passed: int
    calls: dict[Part, list[_Call]]
    target: str | None = None


def encode(recording: Recording) -> bytes:
    head = {"sparring_recording": FORMAT, "eval": recording.eval, "target": recording.target}
    head |= {"recorded_at": recording.recorded_at, "trials": recording.trials, "passed": recording.passed}
    calls = {part: _written(recording.calls[part]) for part in get_args(Part) if part in recording.calls}
    return lay_out({key: value for key, value in head.items() if value is not None} | {"calls": calls})


def _written(calls: list[Call]) -> list[dict[str, Any]]:
    bodies = history.shortened([call.request.body for call in calls])
    written = []
    for number, (call, body) in enumerate(zip(calls, bodies, strict=True), 1):
        asked = call.request
        about = {"call": number, "api": asked.api, "model": asked.model, "url": asked.url}
        about |= {"branch": call.branch, "overlapped": call.overlapped or None}
        reply = {"reply": history.folded(call.reply)} if call.reply else {}
        response = msgspec.to_builtins(msgspec.structs.replace(call.response, chunks=[]))
        response["chunks"] = [_chunk(chunk) for chunk in call.response.chunks]
        about = {key: value for key, value in about.items() if value is not None}
        written.append({**about, "request": body, **reply, "response": response})
    return written


def _chunk(chunk: str | Run) -> Any:
    """A run's values take one line for each place that varies, however many chunks there are."""
    if isinstance(chunk, str):
        return chunk
    return {"around": chunk.around, "values": [msgspec.Raw(msgspec.json.encode(column)) for column in chunk.values]}


def decode(text: bytes, path: str) -> Recording:
    text = text.removeprefix(b"\xef\xbb\xbf")
    try:
        version = msgspec.json.decode(text, type=_Version).sparring_recording
        if version > FORMAT:
            raise NewerFormat(
                path,
                None,
                f"This recording is in format {version}, and this release of Sparring reads up to format {FORMAT}. "
                "Upgrade with: pip install --upgrade sparring",
            )
        file = msgspec.json.decode(text, type=_File)
        datetime.fromisoformat(file.recorded_at)
        calls = {part: _read(calls) for part, calls in file.calls.items()}
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        if mark := _CONFLICT.search(text):
            line = text.count(b"\n", 0, mark.start()) + 1
            problem = "This recording has merge-conflict marks. Take one side whole, since calls refer to earlier ones."
            raise DataError(path, line, f"{problem} Or record it again with: sparring run --record") from None
        raise DataError(path, None, f"This is not a valid recording: {error}. {_AGAIN}") from None
    return Recording(file.eval, file.target, file.recorded_at, file.passed, file.trials, calls)


def _read(calls: list[_Call]) -> list[Call]:
    for call in calls:
        if call.response.encoding != "text":  # damage is reported now, and not from inside the agent's SDK
            chunks.join(call.response.encoding, chunks.unpack(call.response.chunks))
    bodies = history.expanded([call.request for call in calls])
    return [
        Call(
            Asked(call.api, call.model, call.url, body),
            call.response,
            history.unfolded(call.reply),
            call.branch,
            call.overlapped,
        )
        for call, body in zip(calls, bodies, strict=True)
    ]
