"""A board's files on one server, and how they are brought up to a log that was compacted or deleted meanwhile."""

import asyncio
from pathlib import Path

import anyio.lowlevel

from epochboard.projections.store import Projections
from epochboard.schemas.batches import Position
from epochboard.server.core.model.state import State
from epochboard.server.folder import write_atomically
from epochboard.server.log import integrity, reader
from epochboard.server.log.generations import Generation
from epochboard.server.log.stream import Log
from epochboard.server.replica import snapshot_file
from epochboard.server.replica.shadow import Shadow

SNAPSHOT = "snapshot"
ASIDE = "aside.sqlite"
"""Projections that are being built, by a rebuild or a compaction."""
_STREAM = "stream"


def stream_of(folder: Path, board: str) -> Generation:
    """No file in the folder holds anything of an earlier stream than this."""
    try:
        return Generation.parse((folder / _STREAM).read_text(errors="replace").strip()) or Generation(board)
    except FileNotFoundError:
        return Generation(board)


def note_stream(folder: Path, generation: Generation) -> None:
    write_atomically(folder / _STREAM, f"{generation.stream}\n")


async def load(log: Log, folder: Path, projections: Projections) -> tuple[State, Position]:
    """Where a replay can start from. Afterwards every file is of this log."""
    await projections.free_replaced()  # The last term may have ended just after a swap.
    noted = await asyncio.to_thread(stream_of, folder, log.board)
    await asyncio.to_thread(_delete, folder, f"{ASIDE}*", f"{SNAPSHOT}.*")
    if noted.born < log.generation.born:
        await asyncio.to_thread(_delete, folder, SNAPSHOT, integrity.NOTE)
        await projections.reset()
    state, position = await asyncio.to_thread(snapshot_file.read, folder / SNAPSHOT)
    compactions = await reader.compactions(log)
    if position.origin.generation < compactions:
        await asyncio.to_thread(_delete, folder, SNAPSHOT)
        state, position = State(), Position()
    await reader.require_position(log, position, "snapshot")
    if projections.position.sequence and projections.position.origin.generation < compactions:
        state, position = await _rebuild(log, folder, projections)
    await reader.require_position(log, projections.position, "projections")
    if noted != log.generation:
        await asyncio.to_thread(note_stream, folder, log.generation)
    return state, position


async def _rebuild(log: Log, folder: Path, projections: Projections) -> tuple[State, Position]:
    """Aside, so that the old ones remain a witness if the new log turns out to be too short."""
    shadow = await Shadow.open(log, folder / ASIDE)
    try:
        await shadow.catch_up(await log.last_sequence(), anyio.lowlevel.checkpoint)
        reader.require_reach(log, shadow.chain.position, projections.position, "projections")
        with anyio.CancelScope(shield=True):
            await shadow.replace(projections)
            await projections.free_replaced()
    finally:
        await shadow.discard()
    return shadow.state, shadow.chain.position


def _delete(folder: Path, *patterns: str) -> None:
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        path.unlink(missing_ok=True)
