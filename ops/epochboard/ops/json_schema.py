"""JSON Schema of structs, by msgspec.

It cannot describe a struct whose default is encoded JSON, so it is given twins of the structs in which
such a field is any value, with the decoded default. The twins also carry the docstrings of fields, which Python drops.
"""

import ast
import inspect
import operator
import sys
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from epochboard.schemas.events import BaseEvent


def components(kinds: Iterable[Any], ref: str = "#/$defs/{name}") -> tuple[tuple[dict[str, Any], ...], dict[str, Any]]:
    """A schema for each kind, and the definitions that they refer to."""
    return msgspec.json.schema_components(map(_twin, kinds), ref_template=ref)


def _twin(kind: Any) -> Any:
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_twin, get_args(kind)))
    if origin in (list, tuple, dict):
        return origin[tuple(map(_twin, get_args(kind)))]
    if isinstance(shape := origin or kind, type) and issubclass(shape, msgspec.Struct):
        return _twin_struct(kind)
    return kind


@cache
def _twin_struct(kind: Any) -> type[msgspec.Struct]:
    shape = get_origin(kind) or kind
    # An event takes these from its place in the log, and `tail --json` adds them.
    fields: list[Any] = [("epoch", int, msgspec.UNSET), ("time", float, msgspec.UNSET)] * issubclass(shape, BaseEvent)
    for field in msgspec.structs.fields(kind):
        default = msgspec.json.decode(field.default) if isinstance(field.default, msgspec.Raw) else field.default
        spec = msgspec.field(default=default, default_factory=field.default_factory, name=field.encode_name)  # type: ignore[call-overload]
        twin = _twin(field.type)
        if said := next(filter(None, (_docstrings(each).get(field.name) for each in shape.__mro__)), None):
            twin = Annotated[twin, msgspec.Meta(description=said)]
        fields.append((field.name, twin, spec))
    config = shape.__struct_config__
    return msgspec.defstruct(
        "Of".join(each.__name__ for each in (shape, *get_args(kind))),
        fields,
        module=shape.__module__,
        namespace={"__doc__": shape.__doc__},
        kw_only=True,
        frozen=True,
        tag=config.tag,
        tag_field=config.tag_field,
        array_like=config.array_like,
        forbid_unknown_fields=config.forbid_unknown_fields,
    )


def _docstrings(shape: type) -> dict[str, str]:
    """Of the fields that a class of this project declares itself."""
    return _in_module(shape.__module__).get(shape.__name__, {}) if shape.__module__.startswith("epochboard.") else {}


@cache
def _in_module(name: str) -> dict[str, dict[str, str]]:
    module = ast.parse(inspect.getsource(sys.modules[name]))
    return {each.name: dict(_described(each)) for each in module.body if isinstance(each, ast.ClassDef)}


def _described(shape: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for pair in pairwise(shape.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=field)), ast.Expr(value=ast.Constant(value=str(text))):
                yield field, " ".join(text.split())
