"""All that commands print. Results go to stdout; notes, questions and complaints go to stderr.

Text is never parsed as markup, and whatever a terminal could act on or hide is written as an escape, the same
one that JSON uses. So print users' text through this module only. Colour is for terminals only.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, TextIO

import msgspec
from rich.cells import cell_len

Part = str | tuple[str, str]
"""Text, or text and the name of a rich style."""

_BRIEF = 100
_STATE_STYLES = {
    **dict.fromkeys(("completed", "done", "settled", "approved", "used"), "green"),
    **dict.fromkeys(("suspended", "waiting", "pending", "undoing", "stale"), "yellow"),
    **dict.fromkeys(("unknown", "escalated", "invalidated", "failed", "denied"), "red"),
}


def clean(text: str) -> str:
    """One line that shows all that `text` holds."""
    return text if text.isprintable() else "".join(c if c.isprintable() else _escape(c) for c in text)


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def say(*parts: Part, file: TextIO | None = None) -> None:
    """Prints the parts as one line."""
    file = file or sys.stdout
    coloured = file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    file.write("".join(_rendered(part, coloured) for part in parts).rstrip(" ") + "\n")


def _rendered(part: Part, coloured: bool) -> str:
    text = clean(_text(part))
    return text if isinstance(part, str) or not coloured else str(_style(part[1]).render(text))


def _text(part: Part) -> str:
    return part if isinstance(part, str) else part[0]


@cache
def _style(name: str) -> Any:
    from rich.style import Style

    return Style.parse(name)


def note(*parts: Part) -> None:
    sys.stdout.flush()
    say(*parts, file=sys.stderr)


def complain(message: str) -> None:
    for number, line in enumerate(message.split("\n") if message else ()):
        say(("       " if number else "error: ", "bold red"), line, file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[Part]], *, none: str = "", indent: str = "") -> None:
    """Aligned columns, a row to a line, with no cell cut or wrapped. Columns that are empty throughout are left out."""
    body = list(rows)
    if not body:
        if none:
            say(indent, none)
        return
    used = [n for n in range(len(body[0])) if any(_text(row[n]) for row in body)]
    lines = [[(heading.upper(), "bold") for heading in headings], *body] if headings else body
    sizes = [[cell_len(clean(_text(cell))) for cell in line] for line in lines]
    widths = {n: max(size[n] for size in sizes) for n in used}
    for line, size in zip(lines, sizes, strict=True):
        say(indent, *(part for n in used for part in (line[n], " " * (widths[n] - size[n] + 2) * (n != used[-1]))))


def facts(pairs: Iterable[tuple[str, Part]], *, indent: str = "") -> None:
    """Names beside their values. Those without a value are left out."""
    table((), [((name, "dim"), value) for name, value in pairs if _text(value)], indent=indent)


def whole(thing: Any) -> Any:
    """`thing` with every struct as a dict of all its fields, defaults too. Users' values stay as they were encoded."""
    if isinstance(thing, msgspec.Struct):
        config = thing.__struct_config__
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        return tag | {name: whole(getattr(thing, name)) for name in thing.__struct_fields__}
    if isinstance(thing, Mapping):
        return {name: whole(each) for name, each in thing.items()}
    if isinstance(thing, list | tuple):
        return [whole(each) for each in thing]
    return thing


def as_text(thing: Any, indent: int = 0) -> str:
    """JSON, on one line unless indented."""
    return msgspec.json.format(msgspec.json.encode(whole(thing)), indent=indent).decode()


def emit(thing: Any, *, one_line: bool = False) -> None:
    """Prints one JSON document."""
    text = "\n".join(map(clean, as_text(thing, 0 if one_line else 2).split("\n")))
    if not text.isascii() and "utf" not in (sys.stdout.encoding or "utf-8").lower():
        text = "".join(c if c.isascii() else _escape(c) for c in text)
    sys.stdout.write(text + "\n")


def brief(value: Any, most: int = _BRIEF) -> str:
    """A value as JSON, cut to fit in a table."""
    text = as_text(value)
    return text if len(text) <= most else text[: most - 3] + "..."


def some(names: Sequence[object], most: int = 20) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def amounts(by_unit: Mapping[str, object]) -> str:
    return ", ".join(f"{amount:f} {unit}" for unit, amount in by_unit.items())


def state(name: str) -> Part:
    return name, _STATE_STYLES.get(name, "none")


def moment(time: float) -> str:
    """In the local time zone."""
    return datetime.fromtimestamp(time, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else ""


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def shell_word(word: str) -> str:
    """`word` quoted for a shell, in characters that `say` prints as they are."""
    if word.isprintable():
        return shlex.quote(word)
    octets = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in octets) + "'"
