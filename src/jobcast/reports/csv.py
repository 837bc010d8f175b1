"""CSV that is safe to open in a spreadsheet."""

from typing import BinaryIO

import polars as pl

_ROWS_AT_ONCE = 200_000


def write_csv(table: pl.DataFrame, file: BinaryIO, *, header: bool = True) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Plain numbers are left alone."""
    names = pl.DataFrame({"name": table.columns}, {"name": pl.String}).select(_guarded(pl.col("name"))).to_series()
    table = table.with_columns(_guarded(pl.col(pl.String))).rename(dict(zip(table.columns, names, strict=True)))
    # Python does the writing, so that a closed pipe or a full disk raises the error that callers know.
    for first in range(0, max(table.height, 1), _ROWS_AT_ONCE):
        rows = table.slice(first, _ROWS_AT_ONCE)
        file.write(rows.write_csv(include_header=header and not first, float_scientific=False).encode())


def _guarded(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(r"^'*[=+\-@\t\r]") & ~text.str.contains(r"^-\d+(\.\d+)?$")
    return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()
