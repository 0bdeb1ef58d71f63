"""Agents that are cancelled with a turn's first read still out, so that their abort may overtake it."""

from epochboard.schemas import commands, events
from tests.simulation.clients import code, failed
from tests.simulation.kernel import require
from tests.simulation.scripts import Actor, think


class Quitters(Actor):
    def __init__(self, run):
        super().__init__(run)
        self._ended = {}
        """By session and turn, the epoch at which its abort was answered."""

    def activities(self):
        return {self.give_up: 2}

    async def give_up(self, client):
        turn, session = client.new_id(), client.outbox.session

        async def read():
            seen = await client.call(commands.Read(("quit",), turn=turn), commands.Seen)
            self.seen["read after its turn's end"] += code(seen) == "TurnExpired"
            # As `Driver.ask` does, since a new leader knows nothing of the first abort.
            await client.insist(commands.Abort(turn=turn))

        client.spawn(read())
        await think(client, 0.002)
        if not failed(done := await client.call(commands.Abort(turn=turn))) and client.outbox.session == session:
            self._ended[session, turn] = done.epoch

    def conclude(self, log):
        term_began = 0
        for logged in log:
            if type(event := logged.event) is events.TermBegan:
                term_began = logged.epoch
            elif type(event) is events.WasRead:
                ended = self._ended.get((event.session, event.turn), logged.epoch)
                require(not term_began <= ended < logged.epoch, "an ended turn stays ended", event.turn)
