"""Turns a circuit policy's schedule into a timetable, and assigns each message to circuits."""
