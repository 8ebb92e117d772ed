"""`search`: ranks layouts and other settings by their predicted time, cost and power."""
