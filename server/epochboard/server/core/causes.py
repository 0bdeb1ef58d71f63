"""Chains of causes. Each commit counts how often its chain passes through each agent, so a check is one look-up."""

from epochboard.schemas.events import Committed, Staled
from epochboard.schemas.footprints import Cause
from epochboard.schemas.refusals import invalid
from epochboard.server.core.decision import Decision
from epochboard.server.core.staleness import Finding


def chain_of(d: Decision, cause: Cause) -> dict[str, int]:
    if not 0 < cause.epoch <= d.state.epoch:
        raise invalid(f"A cause is an epoch from 1 to {d.state.epoch}; got {cause.epoch}.")
    event = d.history.event(cause.epoch)
    if isinstance(event, Staled):
        event = d.history.event(event.cause)
    if not isinstance(event, Committed):
        return {}
    return event.chain | {event.agent: event.chain.get(event.agent, 0) + 1}


def cycle(d: Decision, chain: dict[str, int], max_loops: int) -> Finding | None:
    if max_loops < 0:
        raise invalid(f"max_loops is 0 or more; got {max_loops}.")
    loops = chain.get(d.caller.agent, 0)
    if loops <= max_loops:
        return None
    return Finding(
        "CausalCycle",
        f"The turn's chain of causes already passes through {d.caller.agent!r} {loops} times, and max_loops is "
        f"{max_loops}. The agents in it are {', '.join(sorted(chain))}. Stop reacting, or raise max_loops.",
    )
