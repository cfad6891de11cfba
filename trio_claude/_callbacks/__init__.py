"""Python in the agent's loop: permissions, hooks and tools."""
