"""What runs beside a session, one file each. `_open.py` chooses among them."""
