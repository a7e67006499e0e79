"""What one badly behaved tenant can do to another."""
