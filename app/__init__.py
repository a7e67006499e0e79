"""Gatepost: a multi-tenant MCP gateway to each team's own PostgreSQL."""
