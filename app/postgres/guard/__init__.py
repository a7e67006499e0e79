"""Which statements may run, and what they may name."""
