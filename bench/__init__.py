"""What scripts/bench, scripts/tune and scripts/dashboard run."""
