"""Only the entry point `python3 -m tools.bench`. The benchmarks are in bench/."""
