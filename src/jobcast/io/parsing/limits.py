"""How much input jobcast accepts. Each limit is far above real use, and docs/formats.md states them all."""

MIB = 2**20

LINE_BYTES = 16 * MIB
COLUMNS = 2_000
JSON_RECORD_BYTES = 64 * MIB
JSON_RECORD_VALUES = 4_000_000
JSON_NESTING = 200
PACKING_LAYERS = 4
UNPACKED_FREE_BYTES = 128 * MIB
UNPACKED_RATIO = 200
BAD_ROWS = 200_000
"""A file is given up once its bad rows outnumber its good ones by this many."""
BAD_LINES_IN_A_ROW = 5_000
"""The same for lines that cannot even be split into their values, which take far longer to rule out."""
STRAY_DELIMITERS = 100
MENDING_FREE_STEPS = 1_000_000
MENDING_STEPS_PER_BYTE = 1.5
"""Of finding the columns in rows with stray delimiters. A step is one try of a piece in a column."""

BATCH_BYTES = 20 * MIB
BATCH_RECORDS = 20_000
"""The size of a batch that is gathered from Python objects."""
