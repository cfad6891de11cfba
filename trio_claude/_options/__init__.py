"""`Options`, its value types and their validation."""
