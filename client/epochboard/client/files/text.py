"""A file's bytes as text, and back. Encoding what was decoded gives the same bytes. No I/O."""

import codecs
from contextlib import suppress
from dataclasses import dataclass

from epochboard.client.errors import InvalidInput

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass(frozen=True)
class Form:
    encoding: str = "utf-8"
    mark: bytes = b""
    line_end: str = "\n"

    def encode(self, text: str, path: str) -> bytes:
        if self.line_end != "\n":
            text = text.replace("\r\n", "\n").replace("\n", self.line_end)
        try:
            return self.mark + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise InvalidInput(
                f"{path!r} is in {self.encoding}, which cannot hold U+{ord(text[error.start]):04X}. "
                "To change a file's encoding, write bytes."
            ) from None


def decode(data: bytes) -> tuple[str, Form] | None:
    """None if it is not text. Mixed line ends are left as they are."""
    candidates = [(mark, encoding) for mark, encoding in _MARKS if data.startswith(mark)]
    if b"\0" not in data:
        candidates += [(b"", "utf-8"), (b"", "cp1252"), (b"", "latin-1")]
    for mark, encoding in candidates:
        with suppress(UnicodeDecodeError):
            text = data[len(mark) :].decode(encoding)
            returns, feeds = text.count("\r"), text.count("\n")
            if returns and returns == feeds == text.count("\r\n"):
                return text.replace("\r\n", "\n"), Form(encoding, mark, "\r\n")
            if returns and not feeds:
                return text.replace("\r", "\n"), Form(encoding, mark, "\r")
            return text, Form(encoding, mark)
    return None


def form_of(data: bytes | None) -> Form:
    decoded = None if data is None else decode(data)
    return Form() if decoded is None else decoded[1]


def shown(data: bytes | None) -> str | bytes | None:
    """As a conflict shows it: text where it is text."""
    decoded = None if data is None else decode(data)
    return data if decoded is None else decoded[0]
