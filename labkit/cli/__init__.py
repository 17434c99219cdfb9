"""The `labkit` command: one file a subcommand, each with `add_arguments` and `execute`."""
