"""The `qlorajob` command. `commands` declares the subcommands, and each is carried out by a module of its own."""
