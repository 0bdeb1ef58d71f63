"""A tool's answer as an effect's result, and back, for a call that is repeated. Only JSON comes back from the board."""

import json
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langgraph.types import Command

from epochboard.client.errors import InvalidInput
from epochboard.client.values import encode

Answer = Any
"""A `ToolMessage`, a `Command`, or a list of them."""

_MORE = "$langgraph"


def reply(call: ToolCall, text: str) -> ToolMessage:
    """Tells the model that its call did not go as asked."""
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def message_in(answer: Answer) -> ToolMessage | None:
    if isinstance(answer, ToolMessage):
        return answer
    if isinstance(answer, Command):
        return message_in(list(answer.update.values()) if isinstance(answer.update, dict) else answer.update)
    return next(filter(None, map(message_in, answer)), None) if isinstance(answer, list) else None


def recorded(answer: Answer) -> Any:
    """The message's content, and beside it an artifact or a command, where those are JSON."""
    message = message_in(answer)
    content = None if message is None else message.content
    more: dict[str, Any] = {}
    if message is not None and message.artifact is not None:
        more["artifact"] = message.artifact
    if isinstance(answer, Command) and isinstance(answer.update or {}, dict):
        update = dict(answer.update or {})
        channel = next((name for name, value in update.items() if message_in(value) is not None), None)
        update = {name: value for name, value in update.items() if name != channel}
        more["command"] = {"update": update, "channel": channel, "goto": answer.goto, "graph": answer.graph}
    try:
        encode(more)
    except InvalidInput:
        return content
    return {"content": content, _MORE: more} if more else content


def replayed(result: Any, call: ToolCall) -> Answer:
    more: dict[str, Any] = {}
    if isinstance(result, dict) and _MORE in result:
        result, more = result["content"], result[_MORE]
    blocks = isinstance(result, list) and all(isinstance(each, dict) and "type" in each for each in result)
    content = result if isinstance(result, str) or blocks else json.dumps(result, ensure_ascii=False)
    message: BaseMessage = ToolMessage(
        "Done." if result is None else content,
        name=call["name"],
        tool_call_id=call["id"],
        artifact=more.get("artifact"),
    )
    if (command := more.get("command")) is None:
        return message
    update = command["update"] | ({command["channel"]: [message]} if command["channel"] else {})
    return Command(update=update, goto=command["goto"], graph=command["graph"])
