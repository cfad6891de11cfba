"""What all wire values share: their base classes, JSON both ways, and users' own types."""
