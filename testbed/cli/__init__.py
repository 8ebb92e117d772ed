"""The command line. Only this package prints and exits. Each command imports what it needs when it runs."""
