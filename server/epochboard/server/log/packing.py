"""Compresses the messages of a replicated log, which the broker cannot be trusted with: see `stream_config`.

A packed message is a zero byte, a count, and a zlib stream. A `Log` takes and gives messages unpacked, and the
hash chain covers those.
"""

import asyncio
import re
import zlib

DICTIONARY = (
    b'{"kind":"task","kind":"effect","agent":"","change":"","record":{"id":"","state":"running","task":"","tool":"'
    b'","commit":"fence":"path":["],"version":"follows":"result":"arguments":[{"tools":{"parents":["rests_on":["step":"'
    b'{"format":2,"term":1,"epoch":1,"time":1,"previous":"","events":[{"kind":"read","agent":"","turn":"","session":'
    b',"marks":[{"name":"","at":},{"name":"","at":}],"seq":},{"kind":"commit","agent":"","turn":"","session":'
    b',"reads":[{"name":"}],"writes":[{"key":"","kind":"put","value":"}],"start":,"seconds":0.0}],"receipts":[['
    b',false,{"epoch":}]]}'
)
"""What most batches hold, so that a small one shrinks too. It is part of the format: never change it."""

_MARK, _START = b"\0", 8
_FORMAT_1 = re.compile(rb'{("piece":\d+,"of":\d+,)?"format":1,')
_LEVEL = 1
_MOST_BYTES = 64 << 20
"""No broker takes a longer message."""
_AT_ONCE_BYTES = 64 << 10
"""Packing more would hold the event loop for over a millisecond."""


async def pack(data: bytes, saved_before: int) -> bytes:
    body = _deflate(data) if len(data) <= _AT_ONCE_BYTES else await asyncio.to_thread(_deflate, data)
    saved = saved_before + len(data) - len(body) - _START
    return _MARK + saved.to_bytes(_START - 1, signed=True) + body


def _deflate(data: bytes) -> bytes:
    deflater = zlib.compressobj(_LEVEL, zdict=DICTIONARY)
    return deflater.compress(data) + deflater.flush()


def is_format_1(data: bytes) -> bool:
    """A restore may write these. Release 0.1 reads on past them, and would take a packed message for damage."""
    return _FORMAT_1.match(data) is not None


def saved_through(message: bytes) -> int | None:
    """How many bytes packing has saved in its log, this message included. None if it is not packed."""
    return int.from_bytes(message[1:_START], signed=True) if message.startswith(_MARK) else None


def unpack(message: bytes) -> bytes:
    """A damaged one comes back as it is, for its reader to find that it is no batch."""
    if not message.startswith(_MARK):
        return message
    inflater = zlib.decompressobj(zdict=DICTIONARY)
    try:
        data = inflater.decompress(message[_START:], _MOST_BYTES)
    except zlib.error:
        return message
    return data if inflater.eof and not inflater.unused_data else message
