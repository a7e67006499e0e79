"""Everything that touches a tenant's own PostgreSQL."""
