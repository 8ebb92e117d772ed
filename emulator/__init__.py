"""Fabrics, and the Mininet network, link shaping and engines that emulate them."""
