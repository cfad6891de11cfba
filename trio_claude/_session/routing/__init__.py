"""Takes each frame to whoever waits for it."""
