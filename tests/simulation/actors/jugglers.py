"""Agents whose turns begin with two reads at once, on a board where turns soon grow too old."""

from functools import partial

from epochboard.client.turns.state import TurnState
from epochboard.schemas import commands
from tests.simulation.clients import code, failed
from tests.simulation.kernel import Future, require
from tests.simulation.scripts import Actor, put, think


class Jugglers(Actor):
    settings = (("max_turn_age", 1.0),)

    def __init__(self, run):
        super().__init__(run)
        self._written = set()

    def activities(self):
        return {self.count: 3}

    async def count(self, client):
        state, other = TurnState(client.new_id(), None, 0), Future()

        async def read(key):
            """As `Driver.ask` does."""
            call = commands.Read((key,), turn=state.id)
            if not failed(seen := await client.call(call, commands.Seen, restate=partial(state.restated, call))):
                state.heard(seen.at)
            return seen

        async def read_another():
            other.set(await read("juggled/other"))

        client.spawn(read_another())
        await think(client, 0.02)
        seen, also = await read("juggled/count"), await other
        if not (failed(seen) or failed(also) or seen.more):
            number = 1 + sum(int(bytes(each.value)) for each in seen.found)
            commit = commands.Commit((put("juggled/count", number),), turn=state.id, known=state.known)
            outcome = await client.call(commit, commands.Outcome)
            self.seen["turn grew too old"] += code(outcome) == "TurnExpired"
            if not failed(outcome) and outcome.epoch:
                require(number not in self._written, "no update lost", f"{state.id} wrote {number} again")
                return self._written.add(number)
        return await client.insist(commands.Abort(turn=state.id))
