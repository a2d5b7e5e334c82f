"""A regular package, so that an installed one named `tests` cannot shadow it in the benchmarks."""
