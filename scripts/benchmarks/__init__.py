"""Each module prints one of the tables in docs/benchmarks.md; run it with `python -m`."""
