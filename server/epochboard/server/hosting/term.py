"""One term of leading a board. It is one loop: decide a batch, store it, answer.

If storing fails or the core breaks an invariant, the state is ahead of the log. The term then ends by raising, and
its replica must be thrown away. Where others may lead, nothing is answered from a state that the log has not just
confirmed to be the latest.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from time import perf_counter, thread_time

import anyio
import structlog

from epochboard.projections.store import ProjectionDamaged
from epochboard.schemas.batches import Stored, seal
from epochboard.schemas.refusals import Refusal
from epochboard.schemas.subjects import Sender
from epochboard.schemas.wire import Answer
from epochboard.server.core.intake import requests
from epochboard.server.core.intake.admission import SHARE_SECONDS, SLICE_SECONDS
from epochboard.server.core.intake.windows import Address
from epochboard.server.core.model.apply import apply_batch
from epochboard.server.core.sequencer import Output, Sequencer
from epochboard.server.errors import StorageFull
from epochboard.server.hosting.clock import Clock
from epochboard.server.hosting.fairness import Share, Unread
from epochboard.server.hosting.lobby import EARLY_REQUESTS
from epochboard.server.hosting.metrics import Meter
from epochboard.server.hosting.receiving import Receiver
from epochboard.server.hosting.responses import answer
from epochboard.server.hosting.shell_calls import Errands
from epochboard.server.hosting.surroundings import Surroundings
from epochboard.server.replica.replica import Replica

logger = structlog.get_logger(__name__)

FULL_RETRY_SECONDS = 0.5
GIVE_WAY_SECONDS = 0.01
IDLE_STEP_SECONDS = 1.0
TORRENT_BYTES = 64 * 1024
"""If so much arrives in one turn of the loop, more is waiting in the socket."""
STALL_SECONDS = 0.3
"""A leader that has stood still for so long may have been replaced. It is far below the silence that its peers wait
for, since they count from its last beat, which may be well before its last step."""
_AS_THEY_COME = nullcontext()
_NO_ROOM = (
    "The server's disk is full, or its log has reached a size limit. "
    "The board takes up work again as soon as there is room."
)


class Term:
    def __init__(
        self, replica: Replica, around: Surroundings, clock: Clock, meter: Meter, on_full: Callable[[], None]
    ) -> None:
        state = replica.state
        # A batch without events leaves the state's time as it was.
        clock.not_before(max(state.time, replica.position.time))
        self.sequencer = Sequencer(state, replica.history, clock.now(), read_only=around.options.read_only)
        self.sequencer.stopwatch = perf_counter
        self.full = ""
        """Why the log cannot be appended to. Empty while there is room."""
        self.logger = logger.bind(board=replica.log.board, server=around.name)
        self._replica, self._around, self._clock, self._meter, self._on_full = replica, around, clock, meter, on_full
        self._contested = around.contested
        self._turned_away: deque[tuple[Address, bytes]] = deque(maxlen=EARLY_REQUESTS)
        self.share, self._unread, self._arrived = Share(around.heavy), Unread(), 0
        self._wake = asyncio.Event()
        self.after_step: Callable[[], None] = lambda: None
        self.receiver = Receiver(replica, self.sequencer.uploads, clock, self._wake.set)
        self._ending = self._abandoning = self._unsure = False
        self._stepped = self._seen_running = 0.0

    def receive(self, sender: Sender, client: str, data: bytes) -> None:
        self._arrived += len(data)
        if self.full:
            self._turned_away.append(((sender, client), data))
        elif self._unread.size or self.share.crowded:
            self._unread.add((sender, client, data))
        else:
            began = perf_counter()
            self.sequencer.receive(sender, client, data, self._clock.now())
            self.share.charge(began)
        self._wake.set()

    def pulse(self, reachable: bool) -> None:
        now = self._note_stall()
        if reachable and not self.full:
            self.sequencer.pulse(now)
        if self.sequencer.next_ring <= now or now - self._stepped >= IDLE_STEP_SECONDS:
            self._wake.set()

    async def skip(self, seconds: float) -> None:
        """For `epochboard.testing`: so much time passes at once. Returns when what fell due has been stored."""
        self.sequencer.skip(self._clock.now(), seconds)
        self._clock.ahead += seconds
        until = self._clock.now()
        self.sequencer.pulse(until)
        self._wake.set()
        while self._stepped < until or self._replica.ahead:
            await asyncio.sleep(0.001)

    def _note_stall(self) -> float:
        last, self._seen_running = self._seen_running, self._clock.now()
        self._unsure |= self._seen_running - last > STALL_SECONDS
        return self._seen_running

    def wake(self) -> None:
        self._wake.set()

    def end(self, *, even_if_full: bool = False) -> None:
        """`run` returns once the batch in flight is stored and answered. With no room for it, it may be given up."""
        self._ending = True
        self._abandoning |= even_if_full
        self._wake.set()

    async def run(self, errands: Errands) -> None:
        replica, sequencer = self._replica, self.sequencer
        while not self._ending:
            if not self.busy:
                await self._wake.wait()
            if self._arrived >= TORRENT_BYTES or self.share.crowded:
                await self._let_others_in()
            self._arrived = 0
            if sequencer.can_wait(self._clock.now()):
                await self._give_way()
            self._wake.clear()
            sequence = replica.sequence
            await self.step(errands)
            if errands.compactor is not None:
                await errands.compactor.between_steps()
            if replica.sequence == sequence:
                await asyncio.sleep(0)  # Otherwise the append gave way to other work.

    @property
    def busy(self) -> bool:
        return self.sequencer.busy or self.receiver.busy or bool(self._unread.size)

    async def _let_others_in(self) -> None:
        """All boards' requests come through one socket, so a flood in it is read out before any of it is decided."""
        end = perf_counter() + 4 * SHARE_SECONDS
        while self._arrived >= TORRENT_BYTES and perf_counter() < end:
            self._arrived = 0
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # One turn fills the reader's buffer, and the next empties it.
        await self.share.stand_back()

    def _read_some(self, crowded: bool) -> None:
        end = perf_counter() + (SLICE_SECONDS if crowded else SHARE_SECONDS)
        for request in self._unread.take(self.sequencer.wants_more_from if crowded else lambda _: True):
            self.sequencer.receive(*request, self._clock.now())
            if perf_counter() >= end:
                break

    async def fall_asleep(self, errands: Errands) -> None:
        """Ends the term with a note in the log. The calls that it has taken are decided first."""
        while self.busy:
            await self.step(errands)
            await asyncio.sleep(0)
        await self._store(self.sequencer.fall_asleep(self._clock.now(), self._replica.position))

    async def _give_way(self) -> None:
        """Keeps the log free for an urgent call, which would otherwise always find a batch in flight before it."""
        with anyio.move_on_after(GIVE_WAY_SECONDS):
            while self.sequencer.can_wait(self._clock.now()):
                self._wake.clear()
                await self._wake.wait()

    async def announce(self, clients: Iterable[Address]) -> None:
        """A response with a new term makes a client send again at once whatever is unanswered."""
        for address in clients:
            await self.respond(address, [])

    async def step(self, errands: Errands) -> None:
        if errands.damage is not None:
            raise errands.damage
        replica = self._replica
        replica.ahead = True
        share, began = self.share, perf_counter()
        self.sequencer.work_in_slices(crowded := share.crowded)
        if self._unread.size:
            self._read_some(crowded)
        self._stepped = self._note_stall()
        out = self.sequencer.step(self._stepped, replica.position, self.receiver.take())
        for fault in out.faults:
            if isinstance(fault, ProjectionDamaged):
                raise fault
            self.logger.error("call_failed", exc_info=fault)
        share.charge(began)
        if out.reveals:
            share.note_work()
        began = perf_counter()
        if not out.empty or (self._contested and (out.reveals or (self._unsure and out.answers))):
            worked = thread_time()
            await self._store(out)
            self.sequencer.log_waited(perf_counter() - began - (thread_time() - worked))
            self._unsure = False
        replica.ahead = False
        self.receiver.stored()
        self.after_step()
        stored_in, began = perf_counter() - began, perf_counter()
        with self._around.responder.together() if len(out.answers) > 1 else _AS_THEY_COME:
            for address, answers in out.answers.items():
                await self._send(address, answers)
        self._meter.count(out, stored_in)
        for errand in out.errands:
            await errands.start(errand, replica.position.epoch)
        share.charge(began)

    async def respond(self, address: Address, answers: list[Answer]) -> None:
        """For answers that the sequencer did not give."""
        for each in answers:
            self.sequencer.windows.count(address, each.seq, len(each.body), self._clock.now())
        await self._send(address, answers)

    async def _send(self, address: Address, answers: list[Answer]) -> None:
        term, mark = self._replica.position.term, self.sequencer.windows.mark(address)
        life = self._replica.log.generation.born
        await self._around.responder.respond(address, term, self._clock.now(), answers, mark, life)

    async def _store(self, out: Output) -> None:
        replica = self._replica
        messages, position = seal(out.batch, replica.sequence, replica.position.origin)
        replica.projector.use_lull()
        for after, message in enumerate(messages, replica.sequence):
            while not await self._append(message, after):
                await self._refuse_while_full()
        if out.empty:
            # The sequencer cannot know that this one is stored, and the next leader's clock starts from the state.
            apply_batch(replica.state, out.batch)
        replica.stored(Stored(out.batch, position, sum(map(len, messages))))

    async def _append(self, message: bytes, after: int) -> bool:
        try:
            await self._replica.log.append(message, after)
        except StorageFull as full:
            if self._abandoning:
                raise  # Nobody was answered, so the batch can be given up.
            if not self.full:
                self.logger.error("storage_full", cause=str(full))
            self.full = str(full)
            self._on_full()
            return False
        if self.full:
            self.full = ""
            self.logger.info("storage_recovered")
        return True

    async def _refuse_while_full(self) -> None:
        """The batch in flight is kept and tried again. Meanwhile no new copy of a call runs, and each is told so."""
        refusal = Refusal("Unavailable", _NO_ROOM)
        # At once: a client that has to send a call twice can no longer be sure that it did not run.
        with anyio.move_on_after(FULL_RETRY_SECONDS):
            while not self._abandoning:
                self._wake.clear()
                while self._turned_away:
                    address, data = self._turned_away.popleft()
                    await self.respond(address, [answer(seq, refusal) for seq, *_ in requests.read(data).calls])
                await self._wake.wait()
        self._wake.set()
