"""Cassettes: the model's replies in a file, recorded once and played back to the real CLI."""
