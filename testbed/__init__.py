"""Scenarios, models, scale, the runner and the command line: what joins the other three folders."""
