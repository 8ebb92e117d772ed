"""Optical circuit switches: policies that choose circuits, controllers that time them, and the ports themselves."""
