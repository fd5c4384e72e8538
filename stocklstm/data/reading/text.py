"""Turn a source's bytes into blocks of whole lines, in UTF-8 and ending in a line feed."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

from stocklstm.data.reading.sources import DAMAGE, Source
from stocklstm.errors import UserError

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 1 << 20
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


@dataclass(frozen=True)
class Block:
    text: bytes
    first_line: int
    lines: int
    position: int  # bytes of the source that have been read, for progress


def blocks(source: Source, encoding: str | None, size: int | None = None) -> Iterator[Block]:
    line, rest, position = 1, b"", 0
    try:
        for data, position in _decoded(source, encoding, size or BLOCK_BYTES):
            data = _with_line_feeds(rest + data)
            _refuse_long_lines(source, data, line)
            end = _last_row_end(data)
            text, rest = data[:end], data[end:]
            if text:
                block = Block(_as_utf8(source, text, line), line, text.count(b"\n"), position)
                line += block.lines
                yield block
    except DAMAGE as error:
        cause = f"the file is cut short or damaged ({error})"
        raise UserError(f"{source}, after line {line - 1:,}: {cause}. Download or copy it again.") from error
    except UnicodeError as error:
        raise UserError(f"{source}, after line {line - 1:,}: {error}. Set --data.encoding.") from error
    if rest:
        text = rest.rstrip(b"\r\n\x1a") + b"\n"
        yield Block(_as_utf8(source, text, line), line, text.count(b"\n"), position)


def _decoded(source: Source, encoding: str | None, size: int) -> Iterator[tuple[bytes, int]]:
    with source.open() as (stream, raw):
        data = stream.read(max(size, 4))
        encoding = encoding or _wide_encoding(data)
        try:
            decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        except LookupError:
            raise UserError(f"--data.encoding is {encoding!r}. Give one such as utf-8 or cp1252.") from None
        while data:
            yield (decoder.decode(data).encode() if decoder else data), raw.tell()
            data = stream.read(size)
        if decoder:
            decoder.decode(b"", final=True)


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0:200:2], head[1:200:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > 0.8 * len(high) and 0 not in low:
            return encoding
    return None


def _with_line_feeds(data: bytes) -> bytes:
    if b"\r" not in data:
        return data
    waiting = b"\r" if data.endswith(b"\r") else b""  # its \n may open the next read
    return data.removesuffix(waiting).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + waiting


def _as_utf8(source: Source, text: bytes, line: int) -> bytes:
    if (nul := text.find(b"\0")) >= 0:
        line += text.count(b"\n", 0, nul)
        raise UserError(f"{source}, line {line:,}: binary data where text should be. Export it as CSV or Parquet.")
    if text.isascii():
        return text
    text = text.replace(codecs.BOM_UTF8, b"")  # joined files have one at each seam
    try:
        text.decode()
    except UnicodeDecodeError:
        return text.decode("cp1252", errors="backslashreplace").encode()
    return text


def _refuse_long_lines(source: Source, data: bytes, line: int) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            line += data.count(b"\n", 0, start)
            limit = f"longer than the limit of {MAX_LINE_BYTES:,} bytes"
            raise UserError(f"{source}, line {line:,}: the line is {limit}. Give a table with a row on each line.")
        start = end + 1


def _last_row_end(data: bytes) -> int:
    """The end of the last line that does not break inside quotes."""
    last = end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    while quotes % 2:
        if last - end > MAX_LINE_BYTES:  # a stray quote, and no cell that long
            return last
        before = data.rfind(b"\n", 0, end - 1) + 1
        quotes -= data.count(b'"', before, end)
        end = before
    return end
