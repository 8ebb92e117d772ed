"""Which equal-cost path a packet takes. A sender chooses with a `PathSelector`, and a switch with a `PortSelector`."""
