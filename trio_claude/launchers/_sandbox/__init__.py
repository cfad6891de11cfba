"""What a `Bubblewrap` session sees of this machine, and what it may leave behind there."""
