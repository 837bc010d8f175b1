"""What Slurm prints. These parsers take text, and run no commands."""
