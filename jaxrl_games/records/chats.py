"""A user's chats, as OpenAI's fine-tuning and TRL read them: `messages`, or a `prompt` and a `completion`."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jaxrl_games.records import thoughts
from jaxrl_games.records.protocol import BadRecord
from jaxrl_games.runtime import spelling
from jaxrl_games.text.tokenizer import Chat
from models.textfiles import is_unicode, unquoted

REASONING = "reasoning_content"  # the one name under which an example keeps it
REASONING_KEYS = (REASONING, "reasoning", "thinking")
CALL_KEYS = ("tool_calls", "function_call")
TOOL_KEYS = ("tools", "functions")
ENDING_KEYS = ("finish_reason", "stop_reason")
KEYS = spelling.Known(
    [
        *("messages", "prompt", "completion", "label"),
        *("role", "content", "refusal", "weight", "type", "text"),
        *(*REASONING_KEYS, *CALL_KEYS, *TOOL_KEYS, *ENDING_KEYS),
    ]
)
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
TOOL_ROLES = ("tool", "function")
# The types of a content's parts. A part has its text under `text`, or under the name of its type.
ANSWER_PARTS = ("text", "input_text", "output_text", "refusal")
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text")
CUT_ENDINGS = ("length", "max_tokens", "content_filter")

# Why a reply is not learnt, in words that follow a count.
WEIGHT_0 = "with weight 0"
REJECTED = "labelled false"
EMPTY = "empty"
CUT = "cut short"


class Candidate(NamedTuple):
    """A reply, which may or may not be learnt."""

    chat: Chat  # up to and including it
    left_out: str | None  # why it is not learnt


class _Message(NamedTuple):
    role: str
    content: str
    reasoning: str
    left_out: str | None  # by what its own keys say


def recognises(record: object) -> bool:
    return "messages" in (keys := KEYS.among(record)) or keys >= {"prompt", "completion"}


def candidates(record: dict[str, object]) -> list[Candidate]:
    """Every reply, or those of the completion."""
    record = KEYS.throughout(record)
    if any(record.get(key) not in (None, [], "", "[]") for key in TOOL_KEYS):
        raise BadRecord("unsupported", "it offers tools, which are not read")
    if "messages" in record:
        given = 0
        messages = _messages(record, "messages", None)
    else:
        prompt = _messages(record, "prompt", "user")
        given = len(prompt)
        messages = prompt + _messages(record, "completion", "assistant")
    replies = [index for index in range(given, len(messages)) if messages[index].role == "assistant"]
    if not replies:
        raise BadRecord("invalid", "it has no assistant message to learn")
    found = [_candidate(record, messages, index, index == replies[-1]) for index in replies]
    for chat, left_out in found:
        if not left_out and not any(message["role"] == "user" for message in chat):
            raise BadRecord("invalid", f"message {len(chat)} is a reply, but no user message comes before it")
    return found


def flaw(reply: Mapping[str, str]) -> str | None:
    """Why this reply would teach a model to end its turn without an answer."""
    written = thoughts.split(reply["content"])
    if written.cut:
        return CUT
    return None if written.answer.strip() else EMPTY


def _candidate(record: dict[str, object], messages: list[_Message], index: int, last: bool) -> Candidate:
    chat = [{"role": message.role, "content": message.content} for message in messages[: index + 1]]
    reply = messages[index]
    if reply.reasoning:
        chat[-1][REASONING] = reply.reasoning
    if unquoted(record.get("label")) is False:  # a bad example, in TRL's unpaired preferences
        return Candidate(chat, REJECTED)
    cut = CUT if last and _is_cut(record) else None
    return Candidate(chat, reply.left_out or cut or flaw(chat[-1]))


def _messages(record: dict[str, object], key: str, role: str | None) -> list[_Message]:
    listed = record[key]
    if role and isinstance(listed, str):
        listed = [{"role": role, "content": listed}]
    if not isinstance(listed, list):
        raise BadRecord("invalid", f"{key} should be a list of messages")
    return [_message(message, f"message {number} of {key}") for number, message in enumerate(listed, 1)]


def _message(message: object, where: str) -> _Message:
    named = spelling.folded(str(message.get("role"))) if isinstance(message, dict) else ""
    if not isinstance(message, dict) or named not in (*ROLES, *TOOL_ROLES):
        raise BadRecord("invalid", f"{where} needs a role: {', '.join(ROLES)}")
    if named in TOOL_ROLES or any(message.get(key) for key in CALL_KEYS):
        raise BadRecord("unsupported", f"{where} is a tool's call or result, which are not read")
    if named != "assistant":
        return _Message(ROLES[named], _text(message.get("content"), where), "", None)

    content = message.get("content")
    if content in (None, ""):
        content = message.get("refusal") or ""
    fields = (_text(message[key], f"the {key} of {where}") for key in REASONING_KEYS if message.get(key))
    reasoning = thoughts.joined(map(thoughts.unmarked, [*fields, *_parts(content, where, REASONING_PARTS)]))
    weight = unquoted(message.get("weight"))
    if weight not in (None, 0, 1):
        raise BadRecord("invalid", f"the weight of {where} should be 0 or 1, not {weight!r:.40}")
    left_out = WEIGHT_0 if weight == 0 else CUT if _is_cut(message) else None
    return _Message(named, _text(content, where), reasoning, left_out)


def _text(content: object, where: str) -> str:
    """A string as it is, or the parts that are not reasoning, joined."""
    if not isinstance(content, str | list):
        raise BadRecord("invalid", f"{where} should have text, or a list of parts")
    text = content if isinstance(content, str) else "".join(_parts(content, where, ANSWER_PARTS))
    if not is_unicode(text):
        raise BadRecord("invalid", f"{where} has half of a surrogate pair")
    return text


def _parts(content: object, where: str, kinds: tuple[str, ...]) -> Iterator[str]:
    for part in content if isinstance(content, list) else []:
        fields = part if isinstance(part, dict) else {"text": part}
        kind = str(fields.get("type") or "text").lower()
        if kind not in ANSWER_PARTS + REASONING_PARTS:
            raise BadRecord("unsupported", f"{where} has a part of type {kind!r:.40}, and only text is read")
        if kind in kinds:
            text = fields.get(kind) if fields.get("text") is None else fields["text"]
            yield _text(text, f"a part of {where}")


def _is_cut(fields: Mapping[str, object]) -> bool:
    """Whether the server that wrote a reply said that it stopped it."""
    return any(str(fields.get(key)).lower() in CUT_ENDINGS for key in ENDING_KEYS)
