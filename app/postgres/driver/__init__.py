"""Connections to a tenant's database: logging in, the wire protocol, settings and pools."""
