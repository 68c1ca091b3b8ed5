"""The benchmarks' networks. Import them in a workload's `build`, where `braze` is the library measured."""
