"""One trio thread, under the faces that `aio`, `sync` and `agent` give it."""
