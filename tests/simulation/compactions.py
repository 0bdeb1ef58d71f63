"""A leader's compactions: the real plan, rewrite, check and commit. Their pace and the projections are modelled."""

from contextlib import closing, suppress

from epochboard.schemas.batches import Chain, Position
from epochboard.server.compaction import planning
from epochboard.server.compaction.copy import Copy
from epochboard.server.compaction.draft import Draft
from epochboard.server.compaction.rewrite import Outrun, Rewrite
from epochboard.server.core.model import checkpoints, snapshots
from epochboard.server.core.model.state import State
from epochboard.server.log import reader
from tests.simulation.kernel import Future


class Shadow:
    helped = False

    def __init__(self, log):
        self.log, self.state, self.chain, self.batches = log, State(), Chain(Position()), []

    async def catch_up(self, until, give_way):
        async for stored, _ in reader.one_by_one(self.log, self.chain, until):
            checkpoints.replay(self.state, stored.batch)
            self.batches.append(stored.batch)

    async def follow(self, sealed, give_way):
        self.chain = Chain(sealed.stored.position)
        self.batches.append(sealed.stored.batch)

    async def write_rows(self):
        pass


class Pace:
    """The waits for the broker are all the room that others get."""

    async def give_way(self):
        pass

    async def run(self, work):
        list(work)

    def hurry(self):
        pass

    def close_in(self, behind):
        pass


class Compactions:
    """One lives as long as a term."""

    def __init__(self, server, replica, wake):
        self._server, self._replica, self._wake = server, replica, wake
        self._working, self._ready = False, None

    async def between_steps(self):
        server, replica = self._server, self._replica
        if self._ready:
            (copy, done), self._ready = self._ready, None
            try:
                await copy.finish()
                await copy.commit()
                server.run.seen["compaction"] += 1
                server.kernel.note(server.name, f"has compacted to epoch {replica.position.origin.horizon}")
            except Outrun:
                server.run.seen["compaction outrun"] += 1
            finally:
                done.set()
        elif not self._working and not server.run.calm:
            plan = planning.plan(replica.state, replica.history, replica.position, server.now())
            self._working = True
            server.spawn(self._prepare(plan, snapshots.capture(replica.state)))

    async def _prepare(self, plan, expected):
        server, done = self._server, Future()
        log = server.new_log(self._replica.log.generation.successor(plan.through.term, f"{len(server.run.streams):x}"))
        with closing(Rewrite(plan)) as rewrite, suppress(Outrun):
            copy = Copy(self._replica, rewrite, Draft(log), Shadow(log), Pace())
            await copy.make(plan, expected)
            await server.sleep(server.kernel.random.random() * 0.6)
            self._ready = copy, done
            self._wake()
            await done
        await server.sleep(server.kernel.random.random() * 0.5)
        self._working = False
