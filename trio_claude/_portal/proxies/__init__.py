"""Sessions, turns, pools and conversations, held outside trio. `aio` hands these out."""
