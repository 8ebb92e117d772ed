"""The type of each result, as `--json` prints it and as files store it. docs/results.md explains the keys."""
