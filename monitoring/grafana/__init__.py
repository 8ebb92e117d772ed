"""Grafana: the dashboards, and the two ways to get them there."""
