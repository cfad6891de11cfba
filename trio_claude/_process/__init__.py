"""The child process: finding it, starting it, pumping it and making sure that it ends."""
