"""Whole lines from bytes that arrive in pieces of any size."""

import codecs

LONGEST_LINE = 2**20


class Lines:
    def __init__(self) -> None:
        self.count = 0
        self._decoder: codecs.IncrementalDecoder | None = None
        self._opening = b""
        self._unfinished = ""

    def add(self, data: bytes) -> list[tuple[int, str]]:
        """The lines that are now whole, with their numbers. One over `LONGEST_LINE` is cut, but stays over it."""
        if self._decoder is None:
            data = self._opening = self._opening + data
            if len(data) < len(codecs.BOM_UTF16):
                return []
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            self._decoder = codecs.getincrementaldecoder("utf-16" if is_wide else "utf-8-sig")("backslashreplace")
        *whole, rest = (self._unfinished + self._decoder.decode(data)).split("\n")
        self._unfinished = rest[: LONGEST_LINE + 2]
        first, self.count = self.count + 1, self.count + len(whole)
        return [(number, line.removesuffix("\r")) for number, line in enumerate(whole, first) if line.strip()]

    def last(self) -> list[tuple[int, str]]:
        """The line without a line end that the input stopped in, if any."""
        return [(self.count + 1, self._unfinished)] if self._unfinished.strip() else []
