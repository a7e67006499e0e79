"""The vocabulary that every other package shares. No network or database access."""
