"""Coverage-guided fuzzing. It needs `pip install atheris`, and is no part of CI."""
