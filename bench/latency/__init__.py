"""One-connection latency of everything but the main workloads: `python -m bench.latency`."""
