"""Files of the tasks of parallel jobs, one module for each format."""
