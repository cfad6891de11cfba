"""Many sessions: the pool and its supply of spares."""
