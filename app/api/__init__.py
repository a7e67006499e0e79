"""The HTTP API for management, under /api/v1."""
