"""The jobs that the benchmarks start and time: our peers', and ours without its guards."""
