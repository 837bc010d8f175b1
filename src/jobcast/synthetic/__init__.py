"""Seeded, synthetic workloads for the demo, tests and benchmarks."""
