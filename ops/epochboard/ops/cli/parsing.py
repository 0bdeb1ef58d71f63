"""What people type as a command's arguments: JSON values, and NAME=VALUE pairs."""

import sys
from collections.abc import Iterable

import msgspec

from epochboard.client.values import encode
from epochboard.ops.cli.config import decode_text
from epochboard.ops.cli.failures import WrongUse
from epochboard.ops.cli.output import as_text, shell_word
from epochboard.schemas.base import Json


def text_of(argument: str) -> str:
    """The argument, or for `-` all of stdin."""
    return decode_text(sys.stdin.buffer.read()) if argument == "-" else argument


def json_of(argument: str, what: str, *, or_else: str = "") -> Json:
    text = text_of(argument)
    try:
        return encode(msgspec.json.decode(text), what)
    except RecursionError:
        raise WrongUse(f"The {what} is nested too deeply.") from None
    except UnicodeEncodeError:
        raise WrongUse(f"The {what} is not UTF-8 text.") from None
    except msgspec.DecodeError as error:
        example = shell_word(as_text(text if argument != "-" and len(text) <= 40 and text[:1] not in "{[" else "text"))
        raise WrongUse(
            f"The {what} is not JSON ({str(error).removeprefix('JSON is malformed: ')}).\n"
            f"A plain string needs its own quotes inside the shell's, as in {example}{or_else}."
        ) from None


def pairs_of(arguments: Iterable[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for argument in arguments:
        name, equals, value = argument.rpartition("=")
        if not (name and equals and value):
            raise WrongUse(f"Expected something like {example}; got {argument!r}.")
        if pairs.setdefault(name, value) != value:
            raise WrongUse(f"{name!r} is given twice.")
    return pairs
