"""The command line. It alone prints and exits, and it imports the rest only when a command needs it."""
