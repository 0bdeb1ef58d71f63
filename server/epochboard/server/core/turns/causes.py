"""Chains of causes. Each commit counts how often its chain passes through each agent, so a check is one look-up.

That bounds a chain's length, and not how it branches. So a commit that loops is also numbered among all those that
the same change set off. The count is in the log and its links, and only the latest are in memory.
"""

from epochboard.schemas.base import Shape
from epochboard.schemas.events import Committed, Expired, Staled
from epochboard.schemas.footprints import Cause
from epochboard.schemas.records import Obligation
from epochboard.schemas.refusals import invalid
from epochboard.server.core.keys.staleness import Finding
from epochboard.server.core.model.decision import Decision, Work

USUAL_LOOPS = 8
"""The `max_loops` that `max_reactions` is meant for."""


class Descent(Shape, frozen=True):
    """Where a commit comes from, as `Committed` logs it."""

    chain: dict[str, int] = {}
    root: int = 0
    reaction: int = 0


def descent_of(d: Decision, cause: Cause) -> Descent:
    if not 0 < cause.epoch <= d.state.epoch:
        raise invalid(f"A cause is an epoch from 1 to {d.state.epoch}; got {cause.epoch}.")
    epoch, event = _change(d, cause.epoch)
    if event is None:
        return Descent({}, epoch)
    chain = event.chain | {event.agent: event.chain.get(event.agent, 0) + 1}
    root = d.survey(_root(d, epoch, event))
    if d.caller.agent not in chain:
        return Descent(chain, root)
    return Descent(chain, root, d.history.reactions(root) + 1)


def _change(d: Decision, epoch: int) -> tuple[int, Committed | None]:
    """Whoever reacts to an entry turning stale reacts to the change that made it so."""
    event = d.history.kept(epoch)
    if isinstance(event, Staled):
        epoch, event = event.cause, d.history.kept(event.cause)
    return epoch, event if isinstance(event, Committed) else None


def _root(d: Decision, epoch: int, event: Committed | None) -> Work[int]:
    """One step, except through commits that name no root."""
    while event is not None and event.cause is not None:
        if event.root:
            return event.root
        yield
        epoch, event = _change(d, event.cause.epoch)
    return epoch


def cycle(d: Decision, descent: Descent, max_loops: int) -> Finding | None:
    if max_loops < 0:
        raise invalid(f"max_loops is 0 or more; got {max_loops}.")
    loops, agents = descent.chain.get(d.caller.agent, 0), ", ".join(sorted(descent.chain))
    if loops > max_loops:
        return Finding(
            "CausalCycle",
            f"The turn's chain of causes already passes through {d.caller.agent!r} {loops} times, and max_loops is "
            f"{max_loops}. The agents in it are {agents}. Stop reacting, or raise max_loops.",
        )
    if _runs_away(d, descent, max_loops):
        allowed = _allowed(d, descent.root, max_loops)
        return Finding(
            "CausalCycle",
            f"The change at epoch {descent.root} has already set off {descent.reaction - 1:,} commits that loop, and "
            f"max_reactions allows this turn {allowed:,}. The agents in its chain are {agents}. "
            "Stop reacting, or raise max_loops or the setting max_reactions.",
        )
    return None


def _runs_away(d: Decision, descent: Descent, max_loops: int) -> bool:
    return descent.reaction > d.state.settings.max_reactions and descent.reaction > _allowed(d, descent.root, max_loops)


def _allowed(d: Decision, root: int, max_loops: int) -> int:
    """Entries that expire together share an event, but each is a change of its own."""
    changes = len(event.writes) if isinstance(event := d.history.kept(root), Expired) else 1
    return changes * d.state.settings.max_reactions * max(max_loops, USUAL_LOOPS) // USUAL_LOOPS


def tell_of_runaway(d: Decision, descent: Descent, max_loops: int) -> None:
    """After a refusal. A person is told once for each change."""
    id = f"obligation-{descent.root}-reactions"
    if _runs_away(d, descent, max_loops) and d.find(Obligation, id) is None:
        why = (
            f"the change at epoch {descent.root} set off {descent.reaction - 1:,} commits that loop, and more are "
            f"refused (max_reactions); {', '.join(sorted(descent.chain))} keep reacting to what they caused"
        )
        d.save(
            Obligation(id, "escalated", "review", why, d.now, agent=d.caller.agent, concern="runaway"), "opened", why
        )
