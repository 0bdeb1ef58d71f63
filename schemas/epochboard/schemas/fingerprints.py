"""Digests that client and server must compute alike."""

import hashlib

import msgspec

from epochboard.schemas.base import Json
from epochboard.schemas.records import Definition


def digest(value: Json) -> str:
    """The same for equal JSON, whatever its spacing or the order of its objects' keys."""
    return hashlib.sha256(msgspec.json.encode(msgspec.json.decode(value), order="sorted")).hexdigest()[:32]


def fingerprint(definition: Definition) -> str:
    # Through the decoder once, so that a timeout of 30 and one of 30.0 agree.
    checked = msgspec.json.decode(msgspec.json.encode(definition), type=Definition)
    fields = msgspec.structs.asdict(checked)
    defaults = msgspec.structs.asdict(Definition(""))
    return digest(Json(msgspec.json.encode({k: v for k, v in fields.items() if v != defaults[k]})))
