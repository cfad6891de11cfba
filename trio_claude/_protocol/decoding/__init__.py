"""From the bytes of the CLI's output to frames, and back."""
