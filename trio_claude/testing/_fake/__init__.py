"""The fake CLI: its engine, its faults, and the two ways to host it."""
