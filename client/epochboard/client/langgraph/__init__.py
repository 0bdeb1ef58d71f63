"""Epochboard for LangGraph. docs/guides/langgraph.md describes each name.

`middleware` and `wrappers` take a graph's tool calls to `calls`, which makes each an effect. `store` is LangGraph's
store on a board, and `nodes` runs a node as one turn. The rest translate messages, arguments, results and resumes.
"""

try:
    import langchain.agents.middleware  # noqa: F401
    import langgraph.prebuilt  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"epochboard.client.langgraph needs the langgraph extra ({error}). "
        "In a clone of Epochboard, run: pip install '.[langgraph]'",
        name=error.name,
    ) from error

from epochboard.client.guard.rules import ToolRule
from epochboard.client.guard.running import current_effect
from epochboard.client.langgraph.middleware import BoardMiddleware
from epochboard.client.langgraph.nodes import transactional
from epochboard.client.langgraph.store import BoardStore
from epochboard.client.langgraph.wrappers import BoardTools

__all__ = ["BoardMiddleware", "BoardStore", "BoardTools", "ToolRule", "current_effect", "transactional"]
