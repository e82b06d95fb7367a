"""Normalises OpenAI's, ShareGPT's and similar chat formats to the messages that chat templates expect."""

import itertools
import json
from collections.abc import Collection
from typing import Any, TypeGuard

from qlorajob.api.roles import ROLES
from qlorajob_trainer.data import image_rows, metadata
from qlorajob_trainer.data.rows import Row

Message = dict[str, Any]

_MAIN_KEYS = ("role", "from", "content", "value")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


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


def says_something(message: Message) -> bool:
    return bool(message["content"].strip() or message.get("tool_calls") or message.get("reasoning_content"))


def is_supervised(message: Message) -> bool:
    return message["role"] == "assistant" and says_something(message) and message.get("weight") != 0


def _from_json(row: Row, value: Any, what: str) -> Any:
    """Parse a string as JSON, which is how tables and some APIs hold a list or an object."""
    try:
        return json.loads(value, strict=False) if isinstance(value, str) and value.strip() else value or None
    except ValueError as error:
        raise row.error(f"{what} must be JSON ({error})") from None


def parse(row: Row, value: Any, ignored: Collection[str]) -> list[Message]:
    """Return the messages in one spelling. One that must not be learnt has the weight 0."""
    turns = _from_json(row, value, "its messages") or []
    if not is_list_of_objects(turns):
        raise row.error("its messages must be a list of objects with a role and a content")
    found = [_message(row, {metadata.folded(key): item for key, item in turn.items()}, ignored) for turn in turns]
    _pair_calls_with_results(found)
    return found


def parse_tools(row: Row, value: Any) -> list[dict[str, Any]]:
    listed = _from_json(row, value, "its tools") or []
    functions = [_function(row, tool, "each tool") for tool in (listed if isinstance(listed, list) else [listed])]
    return [{"type": "function", "function": _without_nulls(function)} for function in functions]


def _message(row: Row, turn: dict[str, Any], ignored: Collection[str]) -> Message:
    speaker = str(turn.get("role") or turn.get("from")).strip().lower()
    if speaker not in ROLES:
        raise row.error(f"each message needs one of the roles system, user, assistant, tool; one has {speaker!r}")
    others = {key: item for key, item in turn.items() if key not in ignored and not metadata.is_empty(item)}
    content = turn.get("content", turn.get("value"))
    calls = others.pop("tool_calls", None) or others.pop("function_call", None)
    if speaker == "function_call":
        content, calls = "", content
    elif not calls and not turn.keys() & {"content", "value"}:
        raise row.error(f"a message of the {speaker} has no content")
    message: Message = {"role": ROLES[speaker]}
    thought_keys = _REASONING_KEYS if message["role"] == "assistant" else ()
    thoughts = [others.pop(key) for key in thought_keys if isinstance(others.get(key), str)][:1]
    images: list[Any] = image_rows.take(row, others) if row.takes_images else []
    attached = image_rows.MARK * len(images)
    if message["role"] == "tool" and isinstance(content, dict | list):
        content = json.dumps(content, ensure_ascii=False)
    elif is_list_of_objects(content):
        content = _joined(row, content, thoughts, images)
    message["content"] = attached + as_text(row, content, "content")
    message |= {"images": images} if images else {}
    if thoughts:
        message["reasoning_content"] = "".join(as_text(row, thought, "reasoning") for thought in thoughts)
    if calls := _from_json(row, calls, "a tool call"):
        message["tool_calls"] = [_call(row, call) for call in (calls if isinstance(calls, list) else [calls])]
    message |= {key: others.pop(key) for key in ("name", "tool_call_id") if key in others}
    if message["role"] != "assistant" and others.get("train") is True:
        row.warn("'train' is true in a message that is not the assistant's, and only the assistant's are learnt.")
    if metadata.take_switches(row, others):
        message["weight"] = 0
    metadata.refuse_media(row, others)
    metadata.note_unused(row, {key: item for key, item in others.items() if key not in _MAIN_KEYS})
    return message


def _joined(row: Row, parts: list[dict[str, Any]], thoughts: list[Any], images: list[Any]) -> str:
    """Join the parts of a content that are text, and add the others to `thoughts` and `images`."""
    texts = []
    for part in parts:
        if (kind := part.get("type")) in _REASONING_KEYS:
            thought = part.get(kind) or part.get("text")
            thoughts.append(_joined(row, thought, [], images) if is_list_of_objects(thought) else thought)
        elif row.takes_images and (kind in image_rows.PART_TYPES or (kind is None and part.get("image"))):
            images.append(image_rows.reference(row, part))
            texts.append(image_rows.MARK)
        elif part.get("text") is not None:
            texts.append(as_text(row, part["text"], "content"))
        else:
            usable = "only text and images" if row.takes_images else "only text"
            raise row.error(f"a message has a part of the type {kind!r}, and {usable} can be trained on")
    return "".join(texts)


def is_list_of_objects(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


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
    arguments = _without_nulls(arguments) if row.is_columnar and arguments is function.get("arguments") else arguments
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
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
