"""The subcommands of `symgraph`. Each module is a `cli.Command`."""
