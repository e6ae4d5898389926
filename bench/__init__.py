"""The benchmarks, and what scripts/bench, scripts/tune and scripts/dashboard run."""
