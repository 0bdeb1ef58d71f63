"""The pure core on a fake clock. Every batch goes through the log's encoding to a replica, which must agree."""

import itertools

import msgspec

from epochboard.schemas.base import Done, Json
from epochboard.schemas.batches import Chain, Position, seal
from epochboard.schemas.calls import REPLIES
from epochboard.schemas.commands import Hello
from epochboard.schemas.queries import Heartbeat
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import PROTOCOL, Numbered, Request
from epochboard.server.compaction import comparison, planning
from epochboard.server.core.model import checkpoints, snapshots
from epochboard.server.core.model.apply import apply_batch
from epochboard.server.core.model.state import State
from epochboard.server.core.sequencer import Sequencer
from tests.support.compaction import MemoryHistory, read, rewritten


def json(value):
    return Json(msgspec.json.encode(value))


def check_reply(call, body):
    """It is of the type that this kind of call declares, and holds no field of another."""
    declared = msgspec.json.encode(msgspec.json.decode(body, type=REPLIES[call]))
    assert msgspec.json.decode(declared) == msgspec.json.decode(body), f"{call.__name__} got another reply"


class Core:
    def __init__(self, settings=None):
        self.now = 1_000_000.0
        self.log = []
        """Every event so far, as `Logged`."""
        self.batches = []
        self.messages = []
        """The log as it is stored now."""
        self.answers = {}
        self.sent = {}
        self.errands = []
        self._position, self._chain, self._replica = Position(), Chain(Position()), State()
        self.history = MemoryHistory()
        self._clients = itertools.count()
        self.restart(settings)

    @property
    def state(self):
        return self.sequencer.state

    def restart(self, settings=None, after=0.0):
        """A new leader, from a snapshot of the replica, after an outage of that many seconds."""
        self.now += after
        self.sequencer = Sequencer(snapshots.restore(snapshots.capture(self._replica)), self.history, self.now)
        self.sequencer.lead("test", f"nonce-{self._position.term}", settings)
        self.step()

    def compact(self, meanwhile=lambda: None):
        """Goes on from a compacted log, which must give the same state. Returns the horizon."""
        plan = planning.plan(self.state, self.history, self._position, self.now)
        self.messages = rewritten(plan, self.messages, meanwhile)
        self._replica, loaded = State(), read(self.messages)
        for stored in loaded:
            checkpoints.replay(self._replica, stored.batch)
        assert all(comparison.agree(snapshots.capture(self._replica), snapshots.capture(self.state)))
        self.history.load(stored.batch for stored in loaded)
        self._position = loaded[-1].position
        self._chain = Chain(self._position)
        return self._position.origin.horizon

    def client(self, agent, role="operator"):
        return Client(self, Sender("board", role, agent), f"client-{next(self._clients)}")

    def step(self):
        while True:
            out = self.sequencer.step(self.now, self._position)
            assert not out.faults, out.faults
            if not out.empty:
                messages, self._position = seal(out.batch, self._position.sequence, self._position.origin)
                self.messages += messages
                for message in messages:
                    stored = self._chain.feed(self._chain.sequence + 1, message)
                apply_batch(self._replica, stored.batch)
                self.batches.append(stored.batch)
                self.log += stored.batch.logged()
                theirs, ours = list(snapshots.capture(self._replica)), list(snapshots.capture(self.state))
                # A replica that was loaded from a checkpoint may have its sets in another order.
                assert theirs == ours or all(comparison.agree(iter(theirs), iter(ours)))
            self.errands += out.errands
            for (_, client), answers in out.answers.items():
                self.answers |= {(client, answer.seq): answer for answer in answers}
                for answer in answers:
                    if answer.status == "ok" and (call := self.sent.get((client, answer.seq))):
                        check_reply(call, answer.body)
            if not self.sequencer.busy:
                return

    def advance(self, seconds, alive=()):
        """Lets time pass, with pulses, and with heartbeats from the clients in `alive`."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(self.now + 1.0, end)
            for client in alive:
                client.send(Heartbeat(), step=False)
            self.sequencer.pulse(self.now)
            self.step()

    def events(self, kind):
        return [logged.event for logged in self.log if isinstance(logged.event, kind)]


class Client:
    def __init__(self, core, sender, id):
        self.core, self.sender, self.id = core, sender, id
        self.session, self.seq, self.watermark = 0, 0, 0
        self.protocol = PROTOCOL
        self.reads = True
        """It has taken in every answer so far."""
        opened = self.call(Hello(), Done)
        self.session = opened.epoch if isinstance(opened, Done) else 0

    def send(self, call, *, seq=None, priority="normal", step=True):
        """Returns the call's number. Passing it again as `seq` is a resend."""
        if seq is None:
            seq = self.seq = self.seq + 1
        self.core.sent.setdefault((self.id, seq), type(call))
        mark = self.core.sequencer.windows.mark((self.sender, self.id)) if self.reads else 0
        request = Request(self.protocol, [Numbered(seq, json(call), priority)], self.session, self.watermark, mark)
        self.core.sequencer.receive(self.sender, self.id, msgspec.json.encode(request), self.core.now)
        if step:
            self.core.step()
        return seq

    def reply(self, seq, type=Done):
        """The reply, a `Refusal`, or None if there is no answer yet."""
        answer = self.core.answers.pop((self.id, seq), None)
        if answer is None:
            return None
        return msgspec.json.decode(answer.body, type=Refusal if answer.status == "refused" else type)

    def call(self, call, type=Done):
        return self.reply(self.send(call), type)
