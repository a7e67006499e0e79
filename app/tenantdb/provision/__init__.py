"""A least-privilege reader, made with an admin's connection string that is then forgotten."""
