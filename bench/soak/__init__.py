"""Long mixed load with restarts: `python -m bench.soak`."""
