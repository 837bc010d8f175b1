"""Files and live systems, turned into records."""
