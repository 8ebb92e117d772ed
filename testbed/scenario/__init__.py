"""What a scenario is: its file, and the fabric, plan and circuits that are built from it."""
