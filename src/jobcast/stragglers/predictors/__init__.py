"""The rules that decide which running tasks to flag. Each is one class, and one line of `registry`."""
