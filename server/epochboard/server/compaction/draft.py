"""The next log while it is being written. Nobody else reads or writes it until the old one names it."""

from msgspec.structs import replace

from epochboard.schemas.batches import FORMAT, Batch, Position, Sealed, Stored, seal
from epochboard.schemas.large import Part
from epochboard.server.log.stream import Log


class Draft:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.position = Position()

    def seal(self, batch: Batch) -> Sealed:
        """As the next batch. That holds only until another is appended."""
        last = self.position
        messages, position = seal(batch := replace(batch, previous=last.hash), last.sequence, last.origin)
        return Sealed(Stored(batch, position, sum(map(len, messages))), messages)

    def seal_part(self, part: Part) -> Sealed:
        last = self.position
        return self.seal(Batch(FORMAT, last.term, last.epoch + 1, last.time, "", [], parts=[part]))

    async def append(self, sealed: Sealed) -> None:
        for after, message in enumerate(sealed.messages, self.position.sequence):
            await self.log.append(message, after)
        self.position = sealed.stored.position
