"""Two tenants with synthetic data, to try the gateway on."""
