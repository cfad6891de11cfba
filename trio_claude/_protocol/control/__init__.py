"""What the host sends to the CLI: prompts and control requests, and their replies."""
