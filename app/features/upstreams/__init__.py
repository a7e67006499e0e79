"""Other MCP servers, of either era, behind a tenant's own URL."""
