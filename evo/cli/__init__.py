"""The `evoladder` command. Each subcommand is a module, imported only when it runs."""
