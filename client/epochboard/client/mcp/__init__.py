"""What `epochboard mcp` runs. The command is the interface: no name here is public. See docs/guides/mcp.md.

`blackboard` offers the board as tools, with a `conversation` for each model. `proxy` stands in front of another
server, its `upstream`: tools' `calls` become effects under the operator's `rules`, and `passing` carries the rest.
"""

try:
    from mcp import Client  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"`epochboard mcp` needs the mcp extra ({error}). In a clone of Epochboard, run: pip install '.[mcp]'",
        name=error.name,
    ) from error
