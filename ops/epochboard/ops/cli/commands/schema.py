"""`schema`: the JSON Schema of calls and events, made from the structs that the server itself decodes with.

msgspec cannot describe a struct whose default is encoded JSON, so it is given twins of the structs in which
such a field is any value, with the decoded default.
"""

import operator
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from typer import Argument

from epochboard.ops.cli.options import AsJson
from epochboard.ops.cli.output import emit
from epochboard.ops.cli.registry import command
from epochboard.schemas.calls import AnyCall
from epochboard.schemas.events import BaseEvent, Event

Subject = Literal["all", "commands", "events"]


@command("log")
def schema(
    subject: Annotated[Subject, Argument(metavar="commands|events", show_default=False)] = "all",
    as_json: AsJson = True,
) -> None:
    """Print the JSON Schema of commands and events. Needs no server."""
    emit(json_schema(subject))


def json_schema(subject: Subject) -> dict[str, Any]:
    parts = {"Command": AnyCall, "Event": Event}
    wanted = {name: _twin(union) for name, union in parts.items() if subject in ("all", f"{name.lower()}s")}
    unions, definitions = msgspec.json.schema_components(wanted.values())
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Epochboard's {'commands and events' if subject == 'all' else subject}",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in wanted],
        "$defs": dict(zip(wanted, unions, strict=True)) | definitions,
    }


def _twin(kind: Any) -> Any:
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_twin, get_args(kind)))
    if origin in (list, tuple, dict):
        return origin[tuple(map(_twin, get_args(kind)))]
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return _twin_struct(kind)
    return kind


@cache
def _twin_struct(kind: type[msgspec.Struct]) -> type[msgspec.Struct]:
    # An event takes these from its place in the log, and `tail --json` adds them.
    fields: list[Any] = [("epoch", int, msgspec.UNSET), ("time", float, msgspec.UNSET)] * issubclass(kind, BaseEvent)
    for field in msgspec.structs.fields(kind):
        default = msgspec.json.decode(field.default) if isinstance(field.default, msgspec.Raw) else field.default
        spec = msgspec.field(default=default, default_factory=field.default_factory, name=field.encode_name)  # type: ignore[call-overload]
        fields.append((field.name, _twin(field.type), spec))
    config = kind.__struct_config__
    return msgspec.defstruct(
        kind.__name__,
        fields,
        module=kind.__module__,
        namespace={"__doc__": kind.__doc__},
        kw_only=True,
        frozen=True,
        tag=config.tag,
        tag_field=config.tag_field,
        array_like=config.array_like,
        forbid_unknown_fields=config.forbid_unknown_fields,
    )
