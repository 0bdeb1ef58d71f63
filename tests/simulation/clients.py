"""A client process: the real `Outbox`, driven as `Link` drives it."""

import math

import msgspec

from epochboard.client.connection.outbox import Outbox
from epochboard.client.connection.pending import Doubt
from epochboard.schemas.base import Done, Json
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import Response
from tests.simulation.kernel import Future, Process
from tests.simulation.servers import BOARD

SWEEP = 0.25
STALL = 1.0
_decode_response = msgspec.json.Decoder(Response).decode


def failed(reply):
    return isinstance(reply, Refusal | Doubt)


def code(reply):
    return reply.code if isinstance(reply, Refusal) else "Doubt" if isinstance(reply, Doubt) else "ok"


class Client(Process):
    def __init__(self, run, agent, *, session=True):
        super().__init__(run.kernel, f"{agent}-{len(run.inboxes)}")
        run.inboxes[self.name] = self
        self.run, self.agent = run, agent
        self.outbox = Outbox(session=session)
        self.timeout = self.kernel.random.choice((0.7, 2.0, 30.0))
        self._sender = Sender(BOARD, "operator", agent)
        self._swept, self._away, self._flushing, self._ids = self.kernel.now, False, False, 0
        self._sweep()

    def new_id(self):
        self._ids += 1
        return f"{self.name}-{self._ids}"

    async def call(self, call, reply=Done, *, timeout=None, keep=False, restate=None):
        """The reply, a `Refusal` or a `Doubt`. With `keep` it asks again after a timeout, as a second commit does."""
        kernel, outbox = self.kernel, self.outbox
        pending = outbox.add(call, kernel.now, timeout=timeout or self.timeout, keep=keep)
        pending.restate = restate
        self._show("asks", call)
        while True:
            pending.waiter = Future()
            self._flush_soon()
            await pending.waiter
            if pending.parked:
                await self.sleep(kernel.random.random())
            if not pending.parked:
                break
            outbox.resume(pending, kernel.now, self.timeout)
        outcome = pending.outcome
        outcome = msgspec.json.decode(outcome, type=reply) if isinstance(outcome, Json) else outcome
        self._show(f"gets for {type(call).__name__}", outcome)
        return outcome

    async def insist(self, call, reply=Done):
        """For a call that may be repeated."""
        while code(outcome := await self.call(call, reply, timeout=math.inf)) in ("Doubt", "ServerFault"):
            await self.sleep(0.05)
        return outcome

    def receive(self, data):
        self.outbox.receive(_decode_response(data), self.kernel.now)
        self._flush()

    def _show(self, verb, thing):
        if self.kernel.transcript:
            told = msgspec.json.encode(thing).decode()
            self.kernel.transcript(f"{self.kernel.now:8.3f} {self.name:<10} {verb} {told}")

    def _flush_soon(self):
        if not self._flushing:
            self._flushing = True
            self.kernel.after(0, self.do, self._flush)

    def _flush(self):
        self._flushing, kernel = False, self.kernel
        if self.outbox.has_requests and self.connected:
            for request in self.outbox.requests(kernel.now):
                kernel.digest.update(request)
                kernel.send(self._deliver, request)
        for pending in self.outbox.take_finished():
            if pending.waiter is not None:
                pending.waiter.set()

    def _deliver(self, request):
        for server in self.run.servers:
            server.hear(server.receive, self._sender, self.name, request)

    def _sweep(self):
        now, outbox = self.kernel.now, self.outbox
        if now - self._swept > STALL:
            outbox.excuse(now - self._swept - STALL)
        if self._away and self.connected:
            outbox.reconnected(now)
        self._swept, self._away = now, not self.connected
        outbox.tick(now)
        self._flush()
        self.kernel.after(SWEEP, self.do, self._sweep)
