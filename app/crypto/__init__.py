"""Sealing secrets, signing, and TLS."""
