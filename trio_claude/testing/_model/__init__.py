"""The scripted model: a Messages API on loopback, for the real CLI."""
