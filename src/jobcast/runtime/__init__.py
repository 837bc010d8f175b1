"""Fitting into the host: its cores, limits and disks, compiled code, and libraries that may not load."""
