"""The handshake, and the checks that the CLI took the options."""
