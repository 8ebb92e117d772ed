"""The path of each message, on packet and circuit fabrics."""
