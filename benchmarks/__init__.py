"""Benchmarks: `nox -s asv` follows retape over time, `python -m benchmarks.report` compares it."""
