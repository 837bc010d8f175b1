"""Reading files: what all readers share, and the formats that have no live system here."""
