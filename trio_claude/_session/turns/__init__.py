"""A turn: how it starts and ends, and the ways to read it."""
