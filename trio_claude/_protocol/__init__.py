"""The wire format, with no I/O. Its spelling (camelCase, nesting) stops here."""
