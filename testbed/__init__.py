"""Joins the other three folders: scenarios, models, scaling, runs and the command line."""
