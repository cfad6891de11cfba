"""What the CLI asks the host, and how the answers are spelt."""
