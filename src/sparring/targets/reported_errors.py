"""The ways in which an agent says that it failed, without raising, exiting or sending an HTTP error.

`is_a_failure` is the rule for an answer, whoever gives it. A server or a command also wraps its answer in an envelope,
whose fields are about the call, and so say more.
"""

from typing import Any

from sparring.core.finish_reasons import is_cut
from sparring.core.json_text import as_data
from sparring.core.regex import regex
from sparring.core.values import as_text, shorten, snapshot
from sparring.targets.protocol import TurnFailed
from sparring.targets.reply_parts import enveloped

_SUCCESS = ("ok", "success", "succeeded", "completed")
_FAILED = ("failed", "failure")
_HTTP_ERRORS = range(400, 600)
_FALSE = (False, "false", "False")
_NO_ERROR = ("none", "null", "n/a", "nan", "-", "false", "ok", "0", *_SUCCESS)
_ERROR_KEY = regex(
    r"(err|error|exception|fault|traceback|stacktrace)(code|message|msg|type|name|text|details?|description|reason)?"
)
_AROUND_AN_ERROR = regex(
    r"(status|http)?(code|status)|message|msg|reason|details?|type|title|\w*id|time\w*|path|body|headers"
)
_FAILED_EVENT = regex(r"(?i)(?!.*tool).*(error|exception|failed|failure|abort|aborted)")
_OF_A_TOOL = regex(r"(?i)tool|function")
_AS_ANSWER = " If that is its answer, and no failure, pass --response-path @."


def raise_reported_error(body: Any, answer: Any = None) -> None:
    """Fails the turn if a reply, or any frame of a stream, reports an error. `answer` is its message."""
    if not isinstance(body, dict):
        return
    event = body.get("event")
    if is_set(body.get("error")) and not _succeeded(body, answer):
        raise reported(body)
    if body.get("error_type") or body.get("force_stop") is True or body.get("type") == "error" or event == "error":
        raise reported(body)
    if isinstance(event, dict) and any(key.endswith("Exception") for key in event):
        raise reported(event)


def raise_failed_outcome(body: Any, answer: Any = None, *, is_frame: bool = False) -> None:
    """Fails the turn if a reply, or a stream's last frame, says that it failed. An earlier frame may be of a step."""
    if isinstance(body, list) and not is_frame:
        raise_failed_answer(body)
    if not isinstance(body, dict):
        return
    fields, status = _by_plain_key(body), _status(body)
    # Beside an answer, these are as likely to be about its subject, such as a payment or a form.
    answered = answer and answer != body.get("message")  # which is also where a failure is explained
    if (
        (not answered and (status in _FAILED or fields.get("errors")))
        or fields.get("errormessage")
        or _has_error_code(fields)
        or fields.get("success") in _FALSE
        or fields.get("ok") in _FALSE
        or ((is_frame or answer is not None) and _names_an_error(fields) and not _succeeded(body, answer))
        or _is_a_failure(body, fields, status)
        or is_a_failure(answer)
    ):
        raise reported(body, _AS_ANSWER)


def raise_failed_answer(answer: Any, advice: str = _AS_ANSWER) -> None:
    if is_a_failure(answer):
        raise reported(answer, advice)


def raise_if_cut(finish_reason: str | None) -> None:
    if is_cut(finish_reason):
        raise TurnFailed("stream_cut", f"The agent gave no whole answer: its finish reason is {finish_reason!r}.")


def is_a_failure(answer: Any) -> bool:
    """Whether an answer, as data or as JSON text, says that it failed or holds only an error."""
    if isinstance(answer := as_data(answer), list) and len(answer) == 1:
        # A list with anything more in it may be a list of results or of a log's entries.
        return isinstance(only := answer[0], dict) and list(_by_plain_key(only)) == ["error"] and is_a_failure(only)
    if isinstance(answer, list) and len(answer) == 2 and answer[1] in _HTTP_ERRORS:  # a view's `return body, 500`
        return is_a_failure(answer[0])
    return isinstance(answer, dict) and _is_a_failure(answer, _by_plain_key(answer), _status(answer))


def _is_a_failure(body: dict[str, Any], fields: dict[str, Any], status: str) -> bool:
    if str(fields.get("success")).lower() == "false" or fields.get("iserror") is True or status == "error":
        return True
    if "contextid" in fields and isinstance(task := fields.get("status"), dict):  # a task of the A2A protocol
        return str(task.get("state")).lower().endswith(("failed", "canceled", "cancelled"))
    if any(map(is_a_failure, enveloped(body))):
        return True
    if [key for key, value in fields.items() if value not in (None, "", [], {})] in (["detail"], ["errors"]):
        return True
    names_an_error = _names_an_error(fields)
    is_http_error = ("message" in fields or "msg" in fields) and (
        fields.get("code") in _HTTP_ERRORS or fields.get("status") in _HTTP_ERRORS
    )
    if not (names_an_error or is_http_error or _has_error_code(fields) or status in _FAILED):
        return False
    # Beside anything but what goes round an error, such as a request's id, these may be about the answer's subject.
    others = [key for key, value in fields.items() if value and not _ERROR_KEY.fullmatch(key)]
    is_of_a_record = any(key.endswith("id") and key != "requestid" for key in others)
    return (names_an_error or not is_of_a_record) and all(map(_AROUND_AN_ERROR.fullmatch, others))


def _by_plain_key(body: dict[str, Any]) -> dict[str, Any]:
    """The fields, with `error_code`, `errorCode` and `Error-Code` all under "errorcode"."""
    return {key.lower().replace("_", "").replace("-", ""): value for key, value in body.items()}


def _names_an_error(fields: dict[str, Any]) -> bool:
    return any(map(is_set, map(fields.get, filter(_ERROR_KEY.fullmatch, fields))))


def _has_error_code(fields: dict[str, Any]) -> bool:
    return type(code := fields.get("statuscode")) is int and code >= 400


def _succeeded(body: dict[str, Any], answer: Any) -> bool:
    """Whether the body has an answer and says that it succeeded, which outweighs an error beside it."""
    return bool(answer) and (body.get("success") is True or _status(body) in _SUCCESS)


def names_a_failure(name: Any) -> bool:
    return isinstance(name, str) and bool(_FAILED_EVENT.fullmatch(name))


def is_a_failed_event(frame: dict[str, Any]) -> bool:
    """Whether a frame says that the agent failed, as by the type `run.failed`."""
    is_failed_result = frame.get("type") == "result" and str(frame.get("subtype")).startswith("error")
    has_failed = isinstance(data := frame.get("data"), dict) and "event" in frame and _status(data) in _FAILED
    return is_failed_result or has_failed or any(names_a_failure(frame.get(key)) for key in ("type", "event"))


def is_about_a_tool(frame: Any) -> bool:
    """Whether a frame is about a tool, from whose error the agent may recover."""
    return isinstance(frame, dict) and any(
        isinstance(kind := frame.get(key), str) and _OF_A_TOOL.search(kind) for key in ("type", "event", "role")
    )


def reported(error: Any, advice: str = "") -> TurnFailed:
    return TurnFailed("agent_error", f"The agent reported an error: {shorten(as_text(snapshot(error)), 1000)}{advice}")


def _status(body: dict[str, Any]) -> str:
    return status.lower() if isinstance(status := body.get("status"), str) else ""


def is_set(error: Any) -> bool:
    """Whether an `error` field holds one. Typed servers always send zero values, and a fraction is a measurement."""
    if isinstance(error, dict):
        return any(error.values())
    if isinstance(error, str):
        return error.strip().lower() not in ("", *_NO_ERROR)
    return bool(error) and not isinstance(error, float)
