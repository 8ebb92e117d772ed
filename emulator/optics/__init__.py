"""Coherent links between sites: their parts, their budget, and the rate and delay that follow."""
