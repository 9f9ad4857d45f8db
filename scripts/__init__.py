"""The `stepswarm` command, and the benchmarks."""
