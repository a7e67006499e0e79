"""Registering a database: inspecting its roles, and making a least-privilege reader."""
