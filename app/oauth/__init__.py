"""The built-in OAuth authorization server, and discovery of this resource."""
