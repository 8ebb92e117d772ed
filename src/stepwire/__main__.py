"""`python -m stepwire` is the `stepwire` command."""

from stepwire.testbed.cli.app import main

main()
