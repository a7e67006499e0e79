"""What a role can read in its database."""
