"""The layer under every file reader: files, compression, text, tables and values. Each kind of fault is met here."""
