"""Reading a chat completion. Servers differ, so no field is taken for granted."""

import json

from jaxrl_games.policies.failed_replies import Cause, Written

REASONING_FIELDS = ("reasoning", "reasoning_content")  # neither is OpenAI's; vLLM has used both
BROKEN_OFF = ("error", "abort")  # finish reasons that are no fault of the model


class ServerError(ValueError):
    """The server failed after it had sent the status 200, as routers and streaming servers do."""


def read(completion: object) -> Written:
    if error := getattr(completion, "error", None):
        raise ServerError(f"it reports {error}")
    choices = getattr(completion, "choices", None)
    if not isinstance(choices, list):
        raise ValueError("its answer is not a chat completion")
    choice = choices[0] if choices else None
    message = getattr(choice, "message", None)
    finish = getattr(choice, "finish_reason", None)
    if finish in BROKEN_OFF:
        raise ServerError(f"its reply ended with {getattr(choice, 'error', None) or finish}")
    text = _text(message, "content")
    if _text(message, "refusal") or finish == "content_filter":
        return Written(text, Cause.REFUSED)
    reasoning = next(filter(None, (_text(message, name).strip() for name in REASONING_FIELDS)), "")
    if text.strip() or finish == "length" or not reasoning:
        return Written.of(text, cut_off=finish == "length")
    # A reasoning parser that never meets the end of the thinking files the whole reply as reasoning. A move that is
    # only mentioned in the thinking is not an answer.
    return Written(reasoning, Cause.NONE) if _is_json_object(reasoning) else Written("", Cause.ONLY_REASONING)


def _text(message: object, field: str) -> str:
    value = getattr(message, field, None)
    return value if isinstance(value, str) else ""


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
