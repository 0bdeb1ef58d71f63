"""Measuring and searching the files of brokers and servers, which may delete them meanwhile."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from epochboard.server.log.packing import DICTIONARY

_S2 = b"\xff\x06\x00\x00S2sTwO"
_PACKED = b"(?s)x." + re.escape(zlib.adler32(DICTIONARY).to_bytes(4))


def files_in(path: Path) -> Iterator[Path]:
    """`rglob` raises when a folder goes during the walk, and `os.walk` goes on."""
    if path.is_file():
        yield path
    for above, _, names in os.walk(path):
        yield from (Path(above, name) for name in names)


def bytes_in(folder: Path) -> int:
    total = 0
    for file in files_in(folder):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def contents(*paths: Path) -> Iterator[tuple[Path, bytes]]:
    """Each file, with its bytes as they lie. A path is a file or a folder."""
    for file in (file for path in paths for file in files_in(path)):
        with suppress(FileNotFoundError):
            yield file, file.read_bytes()


def search(pattern: str, *paths: Path) -> Iterator[tuple[Path, str]]:
    """Each match, with its file, also where the broker or the server has compressed the text."""
    for file, data in contents(*paths):
        data += _inflated(data[data.index(_S2) :]) if _S2 in data else b""
        data += _unpacked(data)
        yield from ((file, found.decode()) for found in set(re.findall(pattern.encode(), data)))


def _unpacked(data: bytes) -> bytes:
    """The messages of a replicated log, wherever they lie. A Raft log has them too."""
    found = []
    for start in re.finditer(_PACKED, data):
        with suppress(zlib.error):
            found.append(zlib.decompressobj(zdict=DICTIONARY).decompress(memoryview(data)[start.start() :][: 1 << 20]))
    return b"".join(found)


def _inflated(stream: bytes) -> bytearray:
    """S2 is Snappy's framing, with blocks that may repeat the last offset."""
    out, at = bytearray(), 0
    while at + 4 <= len(stream):
        kind, size = stream[at], int.from_bytes(stream[at + 1 : at + 4], "little")
        body, at = stream[at + 8 : at + 4 + size], at + 4 + size
        if kind > 1 and kind != 0xFF:
            break
        out += body if kind == 1 else _block(body) if kind == 0 else b""
    return out


def _block(data: bytes) -> bytearray:
    out, offset = bytearray(), 0
    # A file that the broker is still writing can end anywhere, even inside the block's length.
    at = next((index for index, byte in enumerate(data) if byte < 0x80), len(data)) + 1

    def number(size: int) -> int:
        nonlocal at
        at += size
        return int.from_bytes(data[at - size : at], "little")

    with suppress(IndexError):
        while at < len(data):
            tag, kind = data[at] >> 2, number(1) & 3
            if kind == 0:
                length = (tag if tag < 60 else number(tag - 59)) + 1
                out += data[at : at + length]
                at += length
                continue
            if kind > 1:
                offset, length = number(2 * kind - 2), tag + 1
            elif new := (tag >> 3 << 8) | number(1):
                offset, length = new, (tag & 7) + 4
            else:
                code = tag & 7
                length = 4 + (code if code < 5 else number(code - 4) + (4, 1 << 8, 1 << 16)[code - 5])
            start = len(out) - offset
            out += (out[start : start + length] * (length // offset + 1))[:length]
    return out
