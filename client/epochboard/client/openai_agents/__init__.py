"""Epochboard for the OpenAI Agents SDK. docs/guides/openai-agents.md describes each name.

`agent` makes the protected copy of an agent, with guarded `tools` and a `model` that reserves budget. `invocation` is
one run of it.
"""

try:
    import agents.tool  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"epochboard.client.openai_agents needs the openai-agents extra ({error}). "
        "In a clone of Epochboard, run: pip install '.[openai-agents]'",
        name=error.name,
    ) from error

from epochboard.client.adapters.turns import current_turn
from epochboard.client.guard.rules import ToolRule
from epochboard.client.guard.running import current_effect
from epochboard.client.openai_agents.agent import protect
from epochboard.client.openai_agents.invocation import question_of

__all__ = ["ToolRule", "current_effect", "current_turn", "protect", "question_of"]
