"""The built-in tools and resources: whoami, query, describe_schema and execute."""
