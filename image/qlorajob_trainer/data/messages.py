"""Normalises OpenAI's, ShareGPT's and similar chat formats to the messages that chat templates expect."""

import itertools
import json
from typing import Any

from qlorajob_trainer.data.rows import Row

Message = dict[str, Any]

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool"),
    "human": "user",
    "developer": "system",
}


def as_text(row: Row, value: Any, column: str) -> str:
    """Return a cell as text. A number keeps the spelling that it has in the file."""
    if isinstance(value, dict | list | bytes):
        raise row.error(f"{column!r} must be text, not {'bytes' if type(value) is bytes else 'a list or an object'}")
    if value is None or value != value:  # pandas writes a missing cell as NaN
        return ""
    text = getattr(value, "spelling", None) or (json.dumps(value) if isinstance(value, int | float) else str(value))
    try:
        text.encode()
    except UnicodeEncodeError:
        raise row.error(f"{column!r} holds half of a surrogate pair, which is not text") from None
    return text.replace("\r\n", "\n")


def _from_json(row: Row, value: Any, what: str) -> Any:
    """Parse a string as JSON, which is how tables and some APIs hold a list or an object."""
    try:
        return json.loads(value, strict=False) if isinstance(value, str) and value.strip() else value or None
    except ValueError as error:
        raise row.error(f"{what} must be JSON ({error})") from None


def parse(row: Row, value: Any) -> list[Message]:
    turns = _from_json(row, value, "its messages") or []
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise row.error("its messages must be a list of objects with a role and a content")
    found = [_message(row, {key.strip().lower(): item for key, item in turn.items()}) for turn in turns]
    _pair_calls_with_results(found)
    return found


def parse_tools(row: Row, value: Any) -> list[dict[str, Any]]:
    listed = _from_json(row, value, "its tools") or []
    functions = [_function(row, tool, "each tool") for tool in (listed if isinstance(listed, list) else [listed])]
    return [{"type": "function", "function": _without_nulls(function)} for function in functions]


def _message(row: Row, turn: dict[str, Any]) -> Message:
    speaker = str(turn.get("role") or turn.get("from")).strip().lower()
    if speaker not in _ROLES:
        raise row.error(f"each message needs one of the roles system, user, assistant, tool; one has {speaker!r}")
    content, calls = turn.get("content", turn.get("value")), turn.get("tool_calls") or turn.get("function_call")
    if speaker == "function_call":
        content, calls = "", content
    elif not calls and not turn.keys() & {"content", "value"}:
        raise row.error(f"a message of the {speaker} has no content")
    if _ROLES[speaker] == "tool" and isinstance(content, dict | list):
        content = json.dumps(content, ensure_ascii=False)
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("text") is not None for part in content):
        content = "".join(as_text(row, part["text"], "content") for part in content)
    message: Message = {"role": _ROLES[speaker], "content": as_text(row, content, "content")}
    kept = ("name", "tool_call_id", "weight", "reasoning_content", "thinking")
    message |= {key: turn[key] for key in kept if turn.get(key) is not None}
    if calls := _from_json(row, calls, "a tool call"):
        message["tool_calls"] = [_call(row, call) for call in (calls if isinstance(calls, list) else [calls])]
    return message


def _function(row: Row, value: Any, what: str) -> dict[str, Any]:
    function = value.get("function") or value if isinstance(value, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"]:
        raise row.error(f"{what} needs a name")
    return function


def _call(row: Row, call: Any) -> dict[str, Any]:
    function = _function(row, call, "a tool call")
    arguments = _from_json(row, function.get("arguments", function.get("parameters")), "a tool call's arguments") or {}
    if not isinstance(arguments, dict):
        raise row.error("a tool call's arguments must be an object")
    return {"id": call.get("id"), "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _pair_calls_with_results(found: list[Message]) -> None:
    """Give each tool call and its result an id. ShareGPT has none, and Mistral's templates need nine characters."""
    unanswered: list[dict[str, Any]] = []
    numbers = itertools.count(1)
    for message in found:
        if calls := message.get("tool_calls"):
            for call in calls:
                call["id"] = call["id"] or f"call{next(numbers):05}"
            unanswered = list(calls)
        elif message["role"] == "tool" and unanswered:
            message.setdefault("tool_call_id", unanswered.pop(0)["id"])


def _without_nulls(value: Any) -> Any:
    """Drop null values, because Parquet gives every object the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
