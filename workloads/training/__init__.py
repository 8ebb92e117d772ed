"""A small transformer that is really trained. It runs as any script does."""
