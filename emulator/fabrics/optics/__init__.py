"""Coherent optics: fibres, transceivers and the link budget."""
