"""Epochboard for Pydantic AI. docs/guides/pydantic-ai.md describes each name.

`capability` has the hooks into an agent's run, and `tools` describes its tools and their calls to `guard`.
"""

try:
    import pydantic_ai.capabilities  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"epochboard.client.pydantic_ai needs the pydantic-ai extra ({error}). "
        "In a clone of Epochboard, run: pip install '.[pydantic-ai]'",
        name=error.name,
    ) from error

from epochboard.client.adapters.turns import current_turn
from epochboard.client.guard.rules import ToolRule
from epochboard.client.guard.running import current_effect
from epochboard.client.pydantic_ai.capability import BoardCapability

__all__ = ["BoardCapability", "ToolRule", "current_effect", "current_turn"]
