"""Users' values and arguments, checked at the call that gives them.

A value is encoded at once and decoded afresh for each reader, so nobody shares a mutable object with a turn.
Messages name a path and a type, never the value.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from functools import lru_cache, partial
from typing import Any, TypeVar, get_args

import msgspec
import typing_extensions

from epochboard.client import models
from epochboard.client.errors import InvalidInput
from epochboard.schemas import limits
from epochboard.schemas.amounts import exactly
from epochboard.schemas.base import Json
from epochboard.schemas.records import Amounts, Priority
from epochboard.schemas.refusals import RefusalError

T = TypeVar("T")
Amount = str | int | Decimal

V = typing_extensions.TypeVar("V", default=Any)
"""What `type=` names."""
UNTYPED: Any = None
"""The default of `type=`. A plain None would have a type checker take the value for None."""

_TOO_DEEP = f"is more than {limits.MAX_VALUE_DEPTH} levels deep, which is the limit"
_PLAIN = frozenset({str, int, bool, type(None)})
_NAMES = frozenset({str})
_PRIORITIES = get_args(Priority)


class _NotJson(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str | int] = []


class _Unfit:
    """Stands where a value had no JSON, so that the check can name the place."""

    def __init__(self, problem: str) -> None:
        self.problem = problem


def _plain(value: Any, **dumping: bool) -> Any:
    """msgspec's hook, for what it cannot write itself."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return float(value) if isinstance(value, float) else int(value)
    if not models.is_model(value):
        return _Unfit(f"is of type {type(value).__name__}, which is not JSON: convert it first")
    try:
        return value.model_dump(mode="json", **dumping)
    except Exception as error:
        return _Unfit(f"is a {type(value).__name__} that pydantic cannot write as JSON ({type(error).__name__})")


_builtins = partial(msgspec.to_builtins, builtin_types=(_Unfit,), enc_hook=_plain)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def _check(value: Any, depth: int) -> None:
    """Refuses what msgspec would change in silence: it writes NaN as null, and a key that is a number as a string."""
    children: Iterable[tuple[Any, Any]]
    if type(value) is dict:
        for name in value:
            if type(name) is not str:
                raise _NotJson("has a key that is not a string, and JSON's keys are strings")
        children = value.items()
    elif type(value) in (list, tuple):
        children = enumerate(value)
    elif type(value) is _Unfit:
        raise _NotJson(value.problem)
    elif type(value) is float and not math.isfinite(value):
        raise _NotJson(f"is {'NaN' if math.isnan(value) else 'infinite'}, which JSON cannot hold")
    else:
        return
    if depth >= limits.MAX_VALUE_DEPTH:
        raise _NotJson(_TOO_DEEP)
    for step, child in children:
        if type(child) not in _PLAIN:
            try:
                _check(child, depth + 1)
            except _NotJson as error:
                error.path.append(step)
                raise


def _as_arguments(args: Any) -> Any:
    """Models are spelt as their schemas have them. Sets are sorted, so that another process repeats the same call."""
    if type(args) is dict and _PLAIN.issuperset(map(type, args.values())) and _NAMES.issuperset(map(type, args)):
        return args
    hook = partial(_plain, by_alias=True, round_trip=True)
    plain = _builtins(args, enc_hook=hook)
    try:
        ordered = _builtins(args, enc_hook=hook, order="deterministic")
    except TypeError:
        return plain
    return plain if plain == ordered else ordered


def encode(value: Any, what: str = "value", *, arguments: bool = False, depth: int = 0) -> Json:
    """`depth` is how deep it will lie in another value."""
    try:
        if type(value) not in _PLAIN:
            value = _as_arguments(value) if arguments else _builtins(value)
            _check(value, depth)
        data = _encode(value)
    except _NotJson as error:
        path = "".join(f"[{step!r:.60}]" for step in error.path[:-13:-1]) + ("..." if len(error.path) > 12 else "")
        raise InvalidInput(f"The {what}{f' at {path}' if path else ''} {error.problem}.") from None
    except RecursionError:
        raise InvalidInput(f"The {what} {_TOO_DEEP}.") from None
    except UnicodeEncodeError:
        raise InvalidInput(f"The {what} holds a string with a lone surrogate, which JSON cannot hold.") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise InvalidInput(f"The {what} is not JSON: {error}.") from None
    if len(data) > limits.MAX_VALUE_BYTES:
        raise InvalidInput(f"The {what} has {len(data)} bytes of JSON, and the limit is {limits.MAX_VALUE_BYTES}.")
    return Json(data)


@lru_cache(maxsize=1024)
def decoder(kind: Any) -> Callable[[Json | bytes], Any]:
    if models.is_pydantics(kind):
        return models.reader(kind)
    return msgspec.json.Decoder(kind, dec_hook=models.decoding_hook).decode


def decode(data: Json, kind: Any = None, what: str = "value") -> Any:
    if kind is None:
        return _decode(data)
    try:
        return decoder(kind)(data)
    except (msgspec.ValidationError, TypeError) as error:
        raise InvalidInput(f"Cannot read {what!r} as {getattr(kind, '__name__', kind)}: {error}.") from None


def _checked(check: Callable[..., None], *args: Any, **options: Any) -> None:
    try:
        check(*args, **options)
    except RefusalError as error:
        raise InvalidInput(error.refusal.message) from None


def _string(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"A {what} is a string; got {type(text).__name__}.")
    return str.__str__(text)


def check_key(key: str, what: str = "key") -> str:
    if type(key) is not str:
        key = _string(key, what)
    try:
        limits.check_key(key, what)
    except RefusalError as error:
        raise InvalidInput(error.refusal.message) from None
    return key


def check_keys(keys: Iterable[str], what: str = "key") -> tuple[str, ...]:
    """In order, without repeats."""
    if isinstance(keys, str) or not hasattr(keys, "__iter__"):
        raise InvalidInput(f"Give a list of {what}s; got one {type(keys).__name__}.")
    checked: dict[str, None] = {}
    for key in keys:
        checked[check_key(key, what)] = None
    return tuple(checked)


def check_prefix(prefix: str) -> str:
    prefix = _string(prefix, "prefix")
    _checked(limits.check_prefix, prefix)
    return prefix


def check_name(name: str, what: str) -> str:
    name = _string(name, "name")
    _checked(limits.check_name, name, what)
    return name


def check_text(text: str, what: str) -> str:
    text = _string(text, what)
    _checked(limits.check_text, text, what)
    return text


def check_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InvalidInput(f"metadata is a dict; got {type(metadata).__name__}.")
    plain: dict[str, Any] = decode(encode(dict(metadata), "metadata"))
    _checked(limits.check_metadata, plain)
    return plain


def check_seconds(seconds: float, what: str, *, zero: bool = False) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidInput(f"{what} is a number of seconds; got {type(seconds).__name__}.")
    if not 0 < seconds <= limits.MAX_SECONDS:
        _checked(limits.check_seconds, seconds, what, zero=zero)
    return float(seconds)


def check_wait(wait: float | None, what: str = "wait") -> float:
    """None is for as long as it takes."""
    return math.inf if wait is None or wait == math.inf else check_seconds(wait, what, zero=True)


def check_count(count: int, what: str, least: int = 0) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not least <= count < 1 << 63:
        raise InvalidInput(f"{what} is a whole number, at least {least}; got {count!r:.40}.")
    return count


def check_choice(choice: T, choices: tuple[Any, ...], what: str) -> T:
    if choice not in choices:
        raise InvalidInput(f"{what} is one of {', '.join(map(repr, choices))}; got {choice!r:.40}.")
    return choice


def check_priority(priority: Priority) -> Priority:
    return check_choice(priority, _PRIORITIES, "priority")


def check_amounts(amounts: Mapping[str, Amount]) -> Amounts:
    if not isinstance(amounts, Mapping):
        raise InvalidInput(f'Amounts are a dict such as {{"usd": "0.40"}}; got {type(amounts).__name__}.')
    exact: Amounts = {}
    for unit, amount in amounts.items():
        if isinstance(amount, bool) or not isinstance(amount, Amount):
            raise InvalidInput(
                f'An amount is exact: a string such as "0.40", an int or a Decimal. '
                f"Got {type(amount).__name__} for {unit!r}."
            )
        try:
            with exactly():
                exact[check_name(unit, "a budget unit")] = Decimal(amount)
        except InvalidOperation:
            raise InvalidInput(f"The amount of {unit!r} is not a decimal number: {amount!r:.40}.") from None
    _checked(limits.check_amounts, exact)
    return exact
