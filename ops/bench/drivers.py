"""One turn in each store: read two keys, then write 256 bytes to the first only if both reads still hold."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from epochboard.client import Conflict, connect

KEYS = [f"key/{number:05}" for number in range(10_000)]
VALUE_BYTES = 256
STAMP_BYTES = 16
"""Each value starts with a unique stamp, which stands in for a version where the store has none."""
POSTGRES_CONNECTIONS = 64


async def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Driver:
    put: Callable[[str, str], Awaitable[object]]
    turn: Callable[[str, str, str], Awaitable[bool]]
    """False if it was refused."""
    finish: Callable[[], Awaitable[object]] = _nothing
    """Work that is still owed, and that the clock waits for."""


@asynccontextmanager
async def epochboard(address: str, agents: int) -> AsyncIterator[Driver]:
    async with connect(address, agent="bench") as board:

        async def turn(first: str, second: str, value: str) -> bool:
            try:
                async with board.turn() as tx:
                    await tx.get_many((first, second))
                    tx.put(first, value)
            except Conflict:
                return False
            return True

        # A history is answered by the projections, once they have caught up with the log.
        yield Driver(board.put, turn, lambda: board.history("none"))


_CHECK_AND_SET = f"""
for i = 1, 2 do
  if redis.call('GETRANGE', KEYS[i], 0, {STAMP_BYTES - 1}) ~= ARGV[i] then return 0 end
end
redis.call('SET', KEYS[1], ARGV[3])
return 1
"""


@asynccontextmanager
async def _redis(address: str, agents: int) -> AsyncIterator[Any]:
    import redis.asyncio

    async with redis.asyncio.from_url(address, max_connections=2 * agents + 64) as client:
        yield client


@asynccontextmanager
async def redis_lua(address: str, agents: int) -> AsyncIterator[Driver]:
    async with _redis(address, agents) as client:
        script = await client.script_load(_CHECK_AND_SET)

        async def turn(first: str, second: str, value: str) -> bool:
            a, b = await client.mget(first, second)
            return bool(await client.evalsha(script, 2, first, second, a[:STAMP_BYTES], b[:STAMP_BYTES], value))

        yield Driver(client.set, turn)


@asynccontextmanager
async def redis_watch(address: str, agents: int) -> AsyncIterator[Driver]:
    from redis.exceptions import WatchError

    async with _redis(address, agents) as client:

        async def turn(first: str, second: str, value: str) -> bool:
            async with client.pipeline() as pipe:
                await pipe.watch(first, second)
                await pipe.mget(first, second)
                pipe.multi()
                pipe.set(first, value)
                try:
                    await pipe.execute()
                except WatchError:
                    return False
            return True

        yield Driver(client.set, turn)


@asynccontextmanager
async def postgres(address: str, agents: int) -> AsyncIterator[Driver]:
    import asyncpg

    async def keep(connection: object) -> None:
        """The pool's default reset costs a round trip for each turn, and nothing here needs one."""

    size = min(agents, POSTGRES_CONNECTIONS)
    async with asyncpg.create_pool(address, min_size=size, max_size=size, reset=keep) as pool:
        await pool.execute("CREATE TABLE IF NOT EXISTS board (key text PRIMARY KEY, value text) WITH (fillfactor=70)")

        async def turn(first: str, second: str, value: str) -> bool:
            try:
                async with pool.acquire() as connection, connection.transaction(isolation="serializable"):
                    await connection.fetch("SELECT value FROM board WHERE key IN ($1, $2)", first, second)
                    await connection.execute("UPDATE board SET value = $2 WHERE key = $1", first, value)
            except asyncpg.TransactionRollbackError:
                return False
            return True

        yield Driver(lambda key, value: pool.execute("INSERT INTO board VALUES ($1, $2)", key, value), turn)


@asynccontextmanager
async def etcd(address: str, agents: int) -> AsyncIterator[Driver]:
    import aetcd

    host, port = address.split(":")
    async with aetcd.Client(host, int(port)) as client:
        ops = client.transactions

        async def turn(first: str, second: str, value: str) -> bool:
            keys = first.encode(), second.encode()
            _, found = await client.transaction([], [ops.get(key) for key in keys], [])
            holds = [ops.mod(key) == rows[0][1].mod_revision for key, rows in zip(keys, found, strict=True)]
            accepted, _ = await client.transaction(holds, [ops.put(keys[0], value.encode())], [])
            return bool(accepted)

        yield Driver(lambda key, value: client.put(key.encode(), value.encode()), turn)


@asynccontextmanager
async def nats_kv(address: str, agents: int) -> AsyncIterator[Driver]:
    """It can make a write depend on one key only, so it checks less than the others do."""
    import nats
    from nats.js.errors import KeyWrongLastSequenceError

    async with await nats.connect(address) as connection:
        bucket = await connection.jetstream(timeout=60).create_key_value(bucket="bench", direct=True)

        async def turn(first: str, second: str, value: str) -> bool:
            entry, _ = await asyncio.gather(bucket.get(first), bucket.get(second))
            try:
                await bucket.update(first, value.encode(), last=entry.revision)
            except KeyWrongLastSequenceError:
                return False
            return True

        yield Driver(lambda key, value: bucket.put(key, value.encode()), turn)


DRIVERS: dict[str, Callable[[str, int], AbstractAsyncContextManager[Driver]]] = {
    "Epochboard": epochboard,
    "Redis, Lua": redis_lua,
    "Redis, WATCH": redis_watch,
    "PostgreSQL": postgres,
    "etcd": etcd,
    "NATS KV": nats_kv,
}
