"""The versioned registry. A turn is judged only by the tools that it uses, so changes to others disturb nothing."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from epochboard.schemas import commands, large, limits
from epochboard.schemas.base import NULL, Done, Json
from epochboard.schemas.events import WasRead
from epochboard.schemas.fingerprints import contract, digest, fingerprint
from epochboard.schemas.records import Definition, Tool
from epochboard.schemas.refusals import Moved, invalid
from epochboard.server.core.authority import grants
from epochboard.server.core.authority.ownership import enter
from epochboard.server.core.effects import contracts, signatures, workers
from epochboard.server.core.effects.effort import Effort
from epochboard.server.core.keys.staleness import Finding
from epochboard.server.core.model.decision import Decision
from epochboard.server.core.model.state import Turn

MAX_ATTEMPTS = 1000


def register(d: Decision, c: commands.Register) -> Tool:
    name = c.definition.name
    limits.check_key(name, "tool's name")
    grants.need_serve(d, name)
    definition = _checked(c.definition)
    known, new = d.state.tools.get(name), fingerprint(definition)
    if known is not None and known.fingerprint == new:
        return known
    tool, old = (
        Tool(name, definition, new, d.next_epoch, d.caller.agent, contract=contract(definition)),
        d.find(Tool, name),
    )
    return d.save(tool if old is None else contracts.succeeding(d.state, tool, old), "registered")


def _checked(definition: Definition) -> Definition:
    if definition.name == "*":
        raise invalid("A tool cannot be named '*', which grants and policies use for every tool.")
    limits.check_key(definition.version, "tool's version")
    limits.check_text(definition.description, "tool's description")
    limits.check_seconds(definition.timeout, "A tool's timeout")
    limits.check_seconds(definition.visible_within, "A tool's visible_within", zero=True)
    if not 1 <= definition.attempts <= MAX_ATTEMPTS:
        raise invalid(f"A tool's attempts is from 1 to {MAX_ATTEMPTS}; got {definition.attempts}.")
    parameters = limits.canonical(definition.parameters, "tool's schema")
    if parameters == NULL:
        return definition
    signatures.check_schema(definition.name, parameters)
    return replace(definition, parameters=parameters)


def unregister(d: Decision, c: commands.Unregister) -> Done:
    grants.need_serve(d, c.tool)
    tool = d.state.tools.get(c.tool)
    if tool is None:
        raise invalid(f"No tool named {c.tool[:200]!r} is registered.")
    d.save(replace(tool, removed=True, epoch=d.next_epoch, agent=d.caller.agent), "unregistered")
    return Done(d.state.epoch)


def list_tools(d: Decision, c: commands.ListTools) -> commands.Tools:
    _, task = enter(d, c)
    read = WasRead(d.caller.agent, c.turn, d.caller.session, (), d.caller.seq, task.id if task else "", tools=True)
    at = d.emit(read)
    listed = (tool for name, tool in sorted(d.state.tools.items()) if grants.may_call(d, task, name))
    return commands.Tools([replace(tool, earlier={}, contracts={}) for tool in listed], at)


def phantoms(d: Decision, turn: Turn | None, used: Mapping[str, str], attended: Collection[str] = ()) -> Finding | None:
    """A fingerprint in `used` pins the whole definition, and a contract only itself."""
    changes, faults = [], []
    for name, known in used.items():
        tool = d.find(Tool, name)
        if fault := _fault(d, tool, known, turn, name in attended):
            now = Json(msgspec.json.encode(tool.definition)) if tool and tool.live else NULL
            changes.append(Moved(name, "tool", tool.epoch if tool else 0, tool.agent if tool else "", now=now))
            faults.append(f"{name!r} {fault}")
    if not changes:
        return None
    message = f"The tool {'; the tool '.join(faults)}. Plan again with the tools as they are now."
    return Finding("PhantomTool", message, tuple(changes))


def _fault(d: Decision, tool: Tool | None, known: str, turn: Turn | None, attended: bool) -> str:
    if tool is None:
        return "is not registered (a worker registers its tools when it starts)"
    if tool.removed:
        return "has been removed"
    if known and known not in (tool.fingerprint, tool.contract):
        if known not in tool.earlier:
            return "has changed"
        # A caller that runs its own calls outlives its own deploy, but not another agent's change of the tool.
        if not ((attended and tool.agent == d.caller.agent) or workers.serving(d.state, tool.id, known)):
            return "has changed, and no worker serves it as this process defines it"
    if turn is not None and 0 < turn.tools_at < tool.epoch:
        return "has changed" if tool.replaced else "was not in the list that the turn planned against"
    if (
        turn is not None
        and not (known or turn.tools_at)
        and tool.replaced
        and 0 < turn.start < (tool.reworded or tool.epoch)
    ):
        return "has changed since the turn started"
    return ""


def bound(d: Decision, name: str, known: str) -> tuple[str, Definition | None]:
    """The contract that a new call gets, and its definition: the caller's, or else the one that is registered."""
    return bound_to(d.state.tools.get(name), known)


def bound_to(tool: Tool | None, known: str) -> tuple[str, Definition | None]:
    if tool is None:
        return "", None
    return (known, tool.earlier[known]) if known in tool.earlier else (tool.contract, tool.definition)


def check_arguments(definition: Definition | None, name: str, args: Json, effort: Effort) -> None:
    """`args` is canonical. If they were uploaded, this ran on them then."""
    if uploaded := large.reference(args):
        if uploaded.checked is None or uploaded.checked.schema != digest(definition.parameters if definition else NULL):
            raise large.lost(f"it was not checked against the tool {name[:200]!r} as that is now")
        if uploaded.checked.problem:
            raise invalid(uploaded.checked.problem)
        return
    if not bytes(args).startswith(b"{"):
        raise invalid(f"The arguments of {name!r} must be a JSON object.")
    if definition is not None and definition.parameters != NULL:
        signatures.check_fit(name, definition.parameters, args, effort)
