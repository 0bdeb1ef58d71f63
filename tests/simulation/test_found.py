"""Faults that need the shell to show, each at its smallest."""

from epochboard.schemas.batches import Chain, Position
from epochboard.schemas.queries import Get, Page
from tests.simulation.clients import Client
from tests.simulation.kernel import Future
from tests.simulation.run import Run, simulated


def test_a_slower_clock_after_a_snapshot_at_an_empty_batch_does_not_break_the_log():
    with simulated(pieces=False):
        run, done = Run(0, None), Future()
        leader = run.servers[0]
        leader.take_over()
        client = Client(run, "reader")

        async def script():
            await client.call(Get(("k",)), Page)
            await client.sleep(1)
            await client.call(Get(("k",)), Page)
            leader.host.replica.save()
            leader.jump(-60)
            run.restart(leader).take_over()
            done.set(await client.call(Get(("k",)), Page, timeout=30))

        client.spawn(script())
        run.kernel.run_until(done, 60)
        run.stop()
    chain = Chain(Position())
    for sequence, message in enumerate(run.stream, 1):
        chain.feed(sequence, message)
    assert isinstance(done.result, Page) and chain.position.term == 2
