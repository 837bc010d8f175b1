"""Every published figure comes from one of these. Run each as `python -m benchmarks.NAME --help`."""
