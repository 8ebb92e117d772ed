"""Watching runs as they go: the exporter, its page, and Prometheus. They only read run folders."""
