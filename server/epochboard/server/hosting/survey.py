"""Finds out which boards must be loaded, from the last message of each log.

It runs at a start, and again after this server was out of touch, since boards may have woken and slept meanwhile.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from time import monotonic

import anyio

from epochboard.server.folder import DataFolder
from epochboard.server.hosting.roster import Roster
from epochboard.server.log.generations import Generation
from epochboard.server.log.packing import unpack
from epochboard.server.log.reader import sleep_note
from epochboard.server.replica.files import stream_of
from epochboard.server.transport import jetstream
from epochboard.server.transport.channel import Connection

AT_ONCE = 16
RETRY_SECONDS = 0.5


async def survey(
    streams: Iterable[Generation], roster: Roster, folder: DataFolder, writer: Connection, *, patient: bool = True
) -> None:
    """`streams` are boards' highest. If it is `patient`, it ends only once the broker has answered for each."""
    queue = deque(streams)

    async def work() -> None:
        while queue:
            if not await _look_at(stream := queue.popleft(), roster, folder, writer) and patient:
                queue.append(stream)  # It has no leader now, which must not hold up the others.
                await asyncio.sleep(RETRY_SECONDS)

    async with anyio.create_task_group() as tasks:
        for _ in range(min(AT_ONCE, len(queue))):
            tasks.start_soon(work)


async def _look_at(stream: Generation, roster: Roster, folder: DataFolder, writer: Connection) -> bool:
    slot = roster.slot(stream.board)
    before = slot.loaded_at
    found = await jetstream.attempt(writer, f"STREAM.MSG.GET.{stream.stream}", {"last_by_subj": stream.subject})
    if roster.slots.get(slot.board) is not slot or slot.board in roster.loaded or slot.loaded_at != before:
        return True
    sleep = sleep_note(unpack(found.message.data)) if found else None
    if sleep is not None and slot.failure is None and not _is_outdated(folder.board_dir(slot.board), stream):
        roster.lay_down(slot, sleep)
    elif found is not None:
        slot.sleep, slot.heard = None, monotonic()  # Its clients get the usual time to come back.
        roster.wake(slot)
    return found is not None


def _is_outdated(files: Path, stream: Generation) -> bool:
    """Files of an earlier stream hold what has been erased or deleted since, and a load removes them."""
    try:
        return bool(stream.number) and files.exists() and stream_of(files, stream.board) != stream
    except OSError:
        return True  # The load meets the same error, which then stops only this board.
