"""From the bytes of a file to UTF-8 with plain line ends."""

import codecs
import io
from collections.abc import Iterator

import numpy as np

from jobcast.core.errors import InputError
from jobcast.io.parsing.read_report import ReadReport
from jobcast.io.parsing.streams import Stream, chunks_of

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MIXED = "the file is not in just one of UTF-8, UTF-16 and Windows-1252; convert it with iconv -c -t UTF-8"


class EncodingError(InputError):
    """The bytes are no text in an encoding that jobcast reads."""


def as_utf8(stream: Stream, report: ReadReport, encoding: str | None = None) -> Iterator[bytes]:
    """Plain ASCII says nothing of a file's encoding, so that is found from the first chunk that holds anything else."""
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    for chunk in chunks_of(stream.read):
        if encoding is None and (not chunk.isascii() or b"\0" in chunk):
            encoding = _encoding_of(chunk + stream.peek(4))  # The chunk may end inside a character.
            decoder = codecs.getincrementaldecoder(encoding)()
            if encoding == "Windows-1252":
                report.remark("text that is not UTF-8 was read as Windows-1252")
        if encoding or b"\r" in chunk or newlines.getstate()[1]:  # Otherwise it is already as it should be.
            try:
                text = decoder.decode(chunk)
            except UnicodeDecodeError as error:
                raise EncodingError(stream.label, _MIXED, line + error.object.count(b"\n", 0, error.start)) from None
            # Files that were joined end to end keep their byte-order marks.
            chunk = newlines.decode(text.replace("\ufeff", "")).encode()
        line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
        yield chunk
    yield newlines.decode("", final=True).encode()


def _encoding_of(data: bytes) -> str:
    import chardet

    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data))["encoding"] or "utf-8"
