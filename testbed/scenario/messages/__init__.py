"""The path of each message, and the slices in which it is sent."""
