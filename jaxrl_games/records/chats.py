"""A user's chats, in the shapes that TRL reads: `messages`, or a `prompt` and a `completion`."""

from collections.abc import Iterator

from jaxrl_games.records.protocol import BadRecord
from jaxrl_games.runtime import spelling
from jaxrl_games.text.tokenizer import Chat
from models.textfiles import is_unicode

KEYS = spelling.Known(["messages", "prompt", "completion", "role", "content", "text", "tool_calls"])
ROLES = ("system", "user", "assistant")


def recognises(record: object) -> bool:
    return "messages" in (keys := KEYS.among(record)) or keys >= {"prompt", "completion"}


def examples(record: dict[str, object]) -> Iterator[Chat]:
    """The chat up to and including each reply that is to be learnt: every one, or those of the completion."""
    if "messages" in (record := KEYS.throughout(record)):
        given, chat = 0, _messages(record, "messages", None)
    else:
        prompt = _messages(record, "prompt", "user")
        given, chat = len(prompt), prompt + _messages(record, "completion", "assistant")
    replies = [index for index in range(given, len(chat)) if chat[index]["role"] == "assistant"]
    if not replies:
        raise BadRecord("invalid", "it has no assistant message to learn")
    if not any(message["role"] == "user" for message in chat[: replies[0]]):
        raise BadRecord("invalid", f"message {replies[0] + 1} is a reply, but no user message comes before it")
    return (chat[: index + 1] for index in replies)


def _messages(record: dict[str, object], key: str, role: str | None) -> Chat:
    listed = [{"role": role, "content": record[key]}] if role and isinstance(record[key], str) else record[key]
    if not isinstance(listed, list):
        raise BadRecord("invalid", f"{key} should be a list of messages")
    return [_message(message, f"message {number} of {key}") for number, message in enumerate(listed, 1)]


def _message(message: object, where: str) -> dict[str, str]:
    if not isinstance(message, dict) or str(message.get("role")).lower() not in ROLES:
        raise BadRecord("invalid", f"{where} needs a role: {', '.join(ROLES)}")
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and type(part.get("text")) is str for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) or message.get("tool_calls"):
        raise BadRecord("invalid", f"{where} should have text alone as its content")
    if not is_unicode(content):
        raise BadRecord("invalid", f"{where} has half of a surrogate pair")
    return {"role": message["role"].lower(), "content": content}
