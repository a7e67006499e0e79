"""The gatepost command. One file a noun; each parses and prints."""
