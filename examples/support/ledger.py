"""What the payment and booking service and its callers say to each other."""

from typing import Literal

from msgspec import Struct

Kind = Literal["payment", "flight", "hotel", "email"]
Operation = Literal["make", "undo", "find"]
Mishap = Literal["refuse", "drop", "act_late", "answer_late", "lose_reply"]


class Line(Struct, frozen=True):
    """One line of the ledger. Lines are only ever added."""

    number: int
    act: Literal["made", "undone", "cancelled", "stray"]
    """`cancelled` is the service's own doing. `stray` is a request to undo what was never made."""
    kind: Kind
    order: str
    item: str
    cents: int
    reference: str
    """The caller's. The service can search by it, but takes the same one any number of times."""

    @property
    def receipt(self) -> str:
        return f"{self.kind}-{self.number}"


class Request(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    order: str
    reference: str
    item: str = ""
    cents: int = 0
    expires: float | None = None
    """A Unix time after which the service does not act on it. This is what bounds how late a call can land."""


class Fault(Struct, frozen=True, forbid_unknown_fields=True):
    """What goes wrong with the requests that match. A field left at None matches all.

    refuse       says no, and does nothing
    drop         hangs up, and does nothing
    act_late     waits, acts, answers
    answer_late  acts, waits, answers
    lose_reply   acts, hangs up
    """

    mishap: Mishap
    operation: Operation | None = None
    kind: Kind | None = None
    order: str | None = None
    times: int | None = None
    share: float = 1.0
    """The faults that match one request share the range 0 to 1, in the order given."""
    seed: int = 0
    delay: float | None = 0.0
    """How long a late or dropped request waits. None holds it until `release`."""


class Traffic(Struct):
    requests: int = 0
    faulted: int = 0
    waiting: int = 0
    """Requests that a fault is delaying or holding now."""
