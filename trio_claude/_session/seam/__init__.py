"""The seam for extensions: what one may do, and how the session calls it."""
