"""CSV that is safe to open in a spreadsheet."""

from typing import BinaryIO

import polars as pl


def write_csv(table: pl.DataFrame, file: BinaryIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Plain numbers are left alone."""
    text = pl.col(pl.String)
    is_formula = text.str.contains(r"^'*[=+\-@\t\r]") & ~text.str.contains(r"^-\d+(\.\d+)?$")
    guarded = pl.when(is_formula).then("'" + text).otherwise(text).name.keep()
    table.with_columns(guarded).write_csv(file, float_scientific=False)
