"""The types of the fields that hold what users wrote. Erasure finds those fields by these types, and by nothing else.

Names are not user data: keys, ids, tools, agents and resources stay, and so does the board's own account of them, such
as a taint. `tests/formats/test_user_data.py` fails if the log gains a field that is neither.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

import msgspec

from epochboard.schemas.base import NULL, Json

T = TypeVar("T")

ERASED = "[erased]"


@dataclass(frozen=True, eq=False)
class UserData:
    blank: object
    """What takes its place. A field that is empty stays so."""
    quotable: bool = False
    """The board copies it into the records of others, as a rollback does with the reason of a failure."""


UserJson = Annotated[Json, UserData(NULL)]
"""A value, arguments or a result."""
UserMetadata = Annotated[dict[str, Any], UserData({})]
UserVectors = Annotated[tuple[bytes, ...], UserData(())]
UserVector = Annotated[bytes, UserData(b"")]
UserNumber = Annotated[int | float, UserData(0)]
UserText = Annotated[str, UserData(ERASED)]
UserReference = Annotated[str, UserData("")]
"""What something is found or compared by: a business key, an alias, or a digest that could be guessed."""
Reason = Annotated[str, UserData(ERASED, quotable=True)]


def blanked(shape: T, *, quotes_only: bool = False) -> T:
    """A struct without its user data, at any depth."""
    blank = _blanker(cast(Any, type(shape)), quotes_only)
    return shape if blank is None else blank(shape)


@cache
def _blanker(annotation: Any, quotes_only: bool) -> Callable[[Any], Any] | None:
    """None if nothing of that type is to be blanked."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated and (marker := next((each for each in parts if isinstance(each, UserData)), None)):
        return None if quotes_only and not marker.quotable else lambda value: value and marker.blank
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        fields = {each.name: _blanker(each.type, quotes_only) for each in msgspec.structs.fields(annotation)}
        blanks = {name: blank for name, blank in fields.items() if blank is not None}
        return partial(_blank_fields, blanks) if blanks else None
    inner = [blank for part in parts if (blank := _blanker(part, quotes_only))]
    if not inner:
        return None
    if origin is dict:
        return lambda value: {key: inner[0](each) for key, each in value.items()}
    if origin in (tuple, list):
        return lambda value: origin(map(inner[0], value))
    # A union: of structs, each of which goes by its own type, or of one type and None.
    return lambda value: (
        blanked(value, quotes_only=quotes_only) if isinstance(value, msgspec.Struct) else inner[0](value)
    )


def _blank_fields(blanks: dict[str, Callable[[Any], Any]], shape: msgspec.Struct) -> msgspec.Struct:
    values = ((name, getattr(shape, name)) for name in blanks)
    return msgspec.structs.replace(shape, **{name: blanks[name](each) for name, each in values if each is not None})
