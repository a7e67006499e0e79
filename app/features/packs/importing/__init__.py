"""Turning the tools of another server's configuration into a pack."""
