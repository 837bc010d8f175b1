"""The records that all packages speak, their errors, and progress."""
