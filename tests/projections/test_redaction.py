import asyncio
import random

from epochboard.projections.store import Rows
from epochboard.schemas.base import NULL
from epochboard.schemas.footprints import Written
from epochboard.schemas.reports import Tail
from tests.projections.support import OPERATOR, commit, forgot, put, raw


def on_disk(projections):
    return b"".join(each.read_bytes() for each in projections.path.parent.glob("live*") if each.suffix != ".sqlite-shm")


async def test_forget_redacts_what_it_names_and_nothing_else(live, log):
    log.add(commit(put("k", "secret"), put("other", "kept")), commit(put("k", 5, "increment", by=5)))
    log.add(commit(put("derived", "secret"), result=raw("secret")), commit(put("derived", "new"), result=raw("kept")))
    log.add(commit(put("gone/1", "secret")), forgot("k", prefix="gone/", versions=(("derived", 3),), results=(3,)))
    log.add(commit(put("k", "later")))
    await live.apply(Rows(log.batches))
    archive = live.archive
    assert [change.written for change in archive.changes("k", 0, 99)] == [
        Written("k", "put", redacted=True),
        Written("k", "increment", redacted=True),
        Written("k", "forget"),
        put("k", "later"),
    ]
    assert [change.written.redacted for change in archive.changes("derived", 0, 99)] == [True, False]
    assert archive.event(1).event.writes == (Written("k", "put", redacted=True), put("other", "kept"))
    assert (archive.event(3).event.result, archive.event(4).event.result) == (NULL, raw("kept"))
    assert (await live.answer(Tail(), OPERATOR)).events == [archive.event(epoch) for epoch in range(1, 8)]
    assert b"secret" not in on_disk(live)
    assert b"kept" in on_disk(live)


async def test_forgotten_bytes_leave_the_files_whatever_their_size(live, log):
    rng = random.Random(2)
    for _ in range(30):
        chosen = [(rng.randrange(12), rng.choice([0, 1, 1, 9, 60, 2000])) for _ in range(40)]
        await live.apply(Rows(log.add(*(commit(put(f"k{n}", f"<value {n}>" * size or 1)) for n, size in chosen))))
    for n in range(12):
        assert f"<value {n}>".encode() in on_disk(live)
        await live.apply(Rows(log.add(forgot(f"k{n}"))))
        assert f"<value {n}>".encode() not in on_disk(live)


async def test_bytes_that_a_reader_pins_leave_once_it_is_done(live, aside, log):
    await live.apply(Rows(log.add(commit(put("k", "secret")))))
    await aside.apply(Rows(log.batches))
    comparison = await live.compare(aside)
    await live.apply(Rows(log.add(forgot("k"))))
    assert b"secret" in on_disk(live)
    assert await comparison.differences() == []
    async with asyncio.timeout(30):
        while b"secret" in on_disk(live):
            await live.answer(Tail(), OPERATOR)
