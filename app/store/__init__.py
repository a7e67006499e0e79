"""The control database: tenants, members, secrets, audit, limits and the change feed."""
