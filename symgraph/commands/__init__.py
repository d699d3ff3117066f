"""The subcommands of `symgraph`. Each has `add_arguments(parser)` and `main(options)`; its docstring is the help."""
