"""Servers: the real `Term`'s step, `Sequencer`, `Clock`, `Log.append`, batches and snapshots, on a model of the broker.

Loading and elections are modelled. Elections are deliberately careless, since only the fence may be relied on.
"""

import sqlite3
from contextlib import nullcontext
from types import SimpleNamespace

import msgspec

from epochboard.schemas.batches import Chain, Position, continued_in
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.wire import Response
from epochboard.server.core.model import checkpoints, snapshots
from epochboard.server.core.model.state import State
from epochboard.server.core.sequencer import Poisoned
from epochboard.server.hosting.clock import Clock
from epochboard.server.hosting.host import Host
from epochboard.server.hosting.surroundings import Surroundings
from epochboard.server.hosting.term import Term
from epochboard.server.log.generations import Generation
from epochboard.server.log.stream import Deposed, Log
from epochboard.server.options import Options
from tests.simulation.compactions import Compactions
from tests.simulation.kernel import Future, Process, Violation, require
from tests.simulation.shell import Courier, Parts, Receiver
from tests.support.compaction import MemoryHistory

BOARD = "simulated"
PULSE = 0.5
SLEEPS_EVERY = 61
ASK_TIMEOUT = 0.4
EPOCH = 1_800_000_000.0


class MachineTime:
    """Stands in for the `time` module of `Clock`. Each server sets it before it reads its clock."""

    wall = elapsed = 0.0

    @classmethod
    def time(cls):
        return cls.wall

    @classmethod
    def monotonic(cls):
        return cls.elapsed


class Connection:
    """A stream's side of the wire: it stores a message if the fence allows, whether or not its ack gets back."""

    max_payload, is_clustered = 2**20, False

    def __init__(self, server, name):
        self._server, self._name, self._stream = server, name, server.run.streams[name]

    @property
    def stats(self):
        return {"reconnects": object()}  # Here a message is lost only with its connection.

    async def ask(self, subject, data, *, headers, timeout):
        return await self.round_trip(lambda: self._store(data, headers.get("Nats-Expected-Last-Sequence")))

    async def move_if_stalled(self, since):
        pass

    def round_trip(self, action):
        server, kernel, answer = self._server, self._server.kernel, Future()
        if server.connected:
            kernel.send(lambda: kernel.send(server.hear, answer.set, action()))
        kernel.after(ASK_TIMEOUT, server.do, answer.set, None)
        return answer

    def _store(self, data, expected):
        if expected is not None and int(expected) != len(self._stream):
            ack = {"error": {"code": 400, "err_code": 10071}}
        else:
            self._stream.append(data)
            self._server.kernel.digest.update(data)
            ack = {"stream": self._name, "seq": len(self._stream)}
        return SimpleNamespace(status=None, data=msgspec.json.encode(ack))


class SimulatedLog(Log):
    def __init__(self, server, generation):
        self._messages = server.run.streams.setdefault(generation.stream, [])
        super().__init__(Connection(server, generation.stream), BOARD, generation)

    async def read(self, after, *, until):
        if until > after:
            await self.get(until)
            yield list(enumerate(self._messages[after:until], after + 1))

    async def last_sequence(self):
        while (last := await self._nc.round_trip(lambda: len(self._messages))) is None:
            pass
        return last

    async def get(self, sequence):
        while (found := await self._nc.round_trip(lambda: self._messages[sequence - 1 : sequence])) is None:
            pass
        return found[0] if found else None


def logs_of(streams):
    """The generations that have been the log, in order."""
    generation = Generation(BOARD)
    while generation:
        yield generation
        generation = Generation.parse(continued_in(b"".join(streams[generation.stream][-1:])))


class ReadError(sqlite3.OperationalError):
    pass


def _injected(error):
    return error is not None and (isinstance(error, ReadError) or _injected(error.__cause__))


class FailingHistory(MemoryHistory):
    """Wherever the projections would be asked, their disk may fail."""

    def __init__(self, server):
        super().__init__()
        self._server = server

    def _ask(self, *question):
        self._server.read_disk()
        return super()._ask(*question)

    def logged(self, epoch):
        self._server.read_disk()
        return super().logged(epoch)


class Replica:
    """What `Term` needs of one. History stays in memory, in place of the projections."""

    def __init__(self, server):
        *_, current = logs_of(server.run.streams)
        self._server, self.log, chain = server, server.new_log(current), Chain(Position())
        stored = [chain.feed(*each) for each in enumerate(server.run.streams[current.stream], 1)]
        chunks, saved = server.machine.snapshot
        if saved.origin.generation < chain.position.origin.generation:
            chunks, saved = None, Position()
        self.state, self.history = snapshots.restore(chunks) if chunks else State(), FailingHistory(server)
        for each in filter(None, stored[saved.sequence :]):
            checkpoints.replay(self.state, each.batch)
        self.history.load(each.batch for each in stored if each)
        self.projector = Parts(each.batch for each in stored if each)
        self.position, self.sequence = chain.position, chain.sequence
        self.sleep = stored[-1].batch.sleep if stored and stored[-1] else None

    async def continue_in(self, shadow):
        self.log, self.position, self.sequence = shadow.log, shadow.chain.position, shadow.chain.sequence
        self.history.load(shadow.batches)
        self.projector = Parts(shadow.batches)
        self.save()

    def stored(self, stored):
        self.position, self.sequence = stored.position, stored.position.sequence
        self.projector.add(stored.batch)
        server = self._server
        server.run.epoch = max(server.run.epoch, stored.position.epoch)
        if server.kernel.transcript:
            for logged in stored.batch.logged():
                server.kernel.transcript(f"{'':8} {server.name:<10} {logged.epoch}: {_told(logged.event)}")
        if server.kernel.chance(0.05):
            self.save()

    def save(self):
        chunks = list(snapshots.capture(self.state))
        self._server.machine.snapshot = chunks, self.position
        self._server.run.captures.append((self._server.name, self.position, chunks))


def _told(event):
    return msgspec.json.encode(event).decode()


class Machine:
    """What outlives a server's process."""

    def __init__(self, name, skew):
        self.name, self.skew = name, skew
        self.snapshot = None, Position()


class Server(Process):
    def __init__(self, run, machine):
        super().__init__(run.kernel, machine.name)
        self.run, self.machine = run, machine
        self.leading = False
        self.split_until = 0.0
        """Until then it hears only those who read, so that no write shows it that it is deposed."""
        self._called, self._wake = Future(), Future()
        self._struck = set()
        """The calls of this step that met a read error."""
        self._read_time()
        self._clock = Clock()
        self._steady_since = self.kernel.now
        self._around = Surroundings(self.name, Options(nats="simulated"), None, self, lambda _: self.leading)
        self.host = Host(self.new_log(Generation(BOARD)), None, self._around)
        self.host._clock = self
        self.spawn(self._serve())
        self.spawn(self._pulse())

    def now(self):
        self._read_time()
        return self._clock.now()

    def not_before(self, logged):
        self._clock.not_before(logged)

    def jump(self, seconds):
        """Sets the wall clock that far from the time that the server shows."""
        self.machine.skew = self.now() + seconds - EPOCH - self.kernel.now

    def new_log(self, generation):
        return SimulatedLog(self, generation)

    def take_over(self):
        self.leading = True
        self._called.set()

    def receive(self, sender, client, data):
        if self.kernel.now < self.split_until and sender.agent != "reader":
            return
        self.host.receive(sender, client, data)
        self._wake.set()

    def read_disk(self):
        if self.run.read_errors and self.kernel.chance(self.run.read_errors):
            caller = self.host.leading.sequencer._d.caller
            self._struck.add((caller.client, caller.seq))
            self.run.seen["read error"] += 1
            self.kernel.note(self.name, "suffers: read error")
            raise ReadError("disk I/O error")

    def together(self):
        return nullcontext()

    async def respond(self, address, term, now, answers, mark=0, life=0):
        for answer in answers:
            if answer.status == "refused" and (address[1], answer.seq) in self._struck:
                told = msgspec.json.decode(answer.body, type=Refusal).code
                require(told == "ServerFault", "a server's fault is called one", f"{address[1]} was told {told}")
        data, client = msgspec.json.encode(Response(term, now, answers, mark)), self.run.inboxes[address[1]]
        self.kernel.digest.update(data)
        if self.connected:
            self.kernel.send(client.hear, client.receive, data)

    def error(self, event, exc_info=None, **_):
        if not _injected(exc_info):
            raise Violation("no fault", f"{event}: {exc_info!r}") from exc_info

    def _read_time(self):
        MachineTime.wall, MachineTime.elapsed = EPOCH + self.kernel.now + self.machine.skew, self.kernel.now

    def _rouse(self):
        self._wake.set()

    async def _pulse(self):
        while True:
            await self.sleep(PULSE)
            self.host.pulse(self.connected)
            if not self.connected:
                self._steady_since = self.kernel.now
            self._wake.set()

    async def _serve(self):
        while True:
            await self._called
            try:
                await self._lead()
            except Deposed:
                self.kernel.note(self.name, "is deposed")
                self.host.leading, self.leading, self._called = None, False, Future()
            except (ReadError, Poisoned) as error:
                if not _injected(error):
                    raise
                self.kernel.note(self.name, "loads the board again")
                self.host.leading = None

    async def _lead(self):
        host = self.host
        while not self.connected:
            await self.sleep(PULSE)
        replica = host.replica = Replica(self)
        self.kernel.note(self.name, f"bids to lead after epoch {replica.position.epoch}")
        term = host.leading = Term(replica, self._around, self, host.meter, lambda: None)
        sequencer, term.logger = term.sequencer, self
        sequencer.stopwatch, sequencer.log_waited = lambda: 0.0, lambda _: None
        term.receiver = Receiver(self, replica, term, self._rouse)
        term.after_step = Courier(self, sequencer, self._rouse).send_what_is_due
        if replica.sleep is not None:
            sequencer.woke(replica.sleep, self.now() - (self.kernel.now - self._steady_since))
        sequencer.lead(self.name, f"{self.kernel.random.getrandbits(64):x}", self.run.settings)
        self._struck.clear()
        await term.step(term.receiver)
        await term.announce(host.lobby.take_overheard(self.now()))
        compactions = Compactions(self, replica, self._rouse)
        while not self.run.over:
            self._wake = Future()
            self._struck.clear()
            await term.step(term.receiver)
            if self.run.compacting:
                await compactions.between_steps()
            if not (sequencer.busy or term.receiver.busy or self.run.compacting or replica.sequence % SLEEPS_EVERY):
                self.kernel.note(self.name, "puts the board to sleep, and wakes it")
                self.run.seen["sleep"] += 1
                host.leading = None
                return await term.fall_asleep(term.receiver)
            if not (sequencer.busy or term.receiver.busy):
                await self._wake
        replica.save()
        self.run.ended.set()
        await Future()
