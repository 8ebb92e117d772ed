"""The kinds of fabric. Each module holds one kind's settings and its builder."""
