"""The `pmlfit` command. `main` reads the flags, and each subcommand has a module."""
