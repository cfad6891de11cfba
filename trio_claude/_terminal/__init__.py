"""The `trio-claude` command's subcommands: thin layers over the library."""
