"""A running Slurm, seen through its commands. Only `commands` runs any; the other modules take text."""
