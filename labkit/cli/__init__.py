"""The `labkit` command: one file per subcommand, each with `add_arguments` and `execute`."""
