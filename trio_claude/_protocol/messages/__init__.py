"""What the CLI says of a conversation, as typed messages."""
