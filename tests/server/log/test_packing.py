"""A replicated log's messages are compressed by the server. Nothing above the log can tell."""

import random
from pathlib import Path

import pytest

from epochboard.schemas.batches import Chain, Position
from epochboard.server.errors import LogDamaged
from epochboard.server.log import generations, packing, reader
from epochboard.server.log.stream import Deposed, Log
from epochboard.server.transport import jetstream
from tests import formats
from tests.server.log.test_stream import STREAM, fill, read_all, spoil_next_append


@pytest.fixture
async def log(writer):
    await Log.open(writer, "main", create=True)
    return Log(writer, "main", packs=True)


async def as_stored(writer, sequence):
    return (await jetstream.call(writer, f"STREAM.MSG.GET.{STREAM}", {"seq": sequence})).message.data


async def test_every_way_of_reading_gives_what_was_appended(log, writer):
    messages = await fill(log, 20, size=100_000)
    assert await as_stored(writer, 1) == messages[0][1] and len(await as_stored(writer, 2)) < 1000
    for each in (log, Log(writer, "main")):
        assert await read_all(each, 0, 20) == messages and await each.get(7) == messages[6][1]
    assert await generations.last_message(writer, log.generation) == messages[-1][1]


async def test_a_reader_gets_little_at_a_time_however_well_it_packed(log):
    await fill(log, 40, size=400_000)
    assert max([len(chunk) async for chunk in log.read(0, until=40)]) == 2


async def test_its_size_is_that_before_packing_also_for_the_next_writer(log, writer):
    await fill(log, 5, size=100_000)
    following = Log(writer, "main", packs=True)
    await following.get(5)
    await following.get(2)
    await following.append(b"6" + bytes(100_000), 5)
    assert len(await as_stored(writer, 6)) < 1000
    assert (await log.size() - 100_000, await following.size()) == pytest.approx((400_000, 600_000), abs=2000)


async def test_its_size_holds_when_the_stream_is_cut_to_one_replica(log, writer):
    await fill(log, 5, size=100_000)
    following = await Log.open(writer, "main", create=False)
    await following.get(5)
    await following.append(b"6", 5)
    assert await following.size() == pytest.approx(500_000, abs=2000)


async def test_a_log_that_the_broker_compresses_is_not_packed(writer):
    messages = await fill(await Log.open(writer, "main", create=True), 3)
    assert await as_stored(writer, 3) == messages[2][1]


async def test_release_0_1_can_read_a_restored_log_as_far_as_the_newer_format(log, writer):
    messages = [b'{"format":1,"term":1}', b'{"piece":1,"of":2,"format":1,"data":""}', *[b'{"format":2,"term":2}'] * 2]
    for after, message in enumerate(messages):
        await log.append(message, after)
    assert [await as_stored(writer, n) == each for n, each in enumerate(messages, 1)] == [True, True, True, False]


async def test_the_longest_message_fits_even_if_it_does_not_shrink(log):
    await fill(log, 2)
    await log.append(noise := b"{" + random.Random(0).randbytes(log.max_message_bytes - 1), 2)
    assert await log.get(3) == noise


async def test_a_lost_answer_is_told_from_a_rivals_message(log, writer):
    await fill(log, 2)
    spoil_next_append(writer, None, stored=True)
    await log.append(b"mine", 2)
    await Log(writer, "main").append(await packing.pack(b"theirs", 0), 3)
    with pytest.raises(Deposed):
        await log.append(b"mine too", 3)
    assert await log.last_sequence() == 4


@pytest.mark.parametrize("spoil", [lambda m: m[:-1], lambda m: m + b"x", lambda m: m[:20] + b"?" + m[21:]])
async def test_a_damaged_one_is_reported_as_damage(writer, spoil):
    log = await Log.open(writer, "main", create=True)
    await log.append(spoil(sample()), 0)
    with pytest.raises(LogDamaged, match="not a batch"):
        await anext(reader.batches(log, Chain(Position(epoch=2)), 1))


def sample():
    return Path(formats.__path__[0], "format-2-packed.message").read_bytes()


def test_the_formats_sample_still_unpacks():
    batch = Chain(Position(epoch=2)).feed(1, packing.unpack(sample())).batch
    assert bytes(batch.events[0].writes[0].value) == b'"go"' and packing.saved_through(sample()) > 1000
