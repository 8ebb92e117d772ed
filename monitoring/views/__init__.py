"""Rows, sentences and layouts that the terminal, the report and the live page share."""
