"""The checks behind `gatepost doctor`. They change no stored data."""
