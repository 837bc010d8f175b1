"""Files of jobs that went through a queue, one module for each format."""
