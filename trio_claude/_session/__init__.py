"""Sessions and turns: routing, control requests, one-shots and the pool."""
