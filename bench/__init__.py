"""belay's benchmarks. `scripts/bench` runs them."""
