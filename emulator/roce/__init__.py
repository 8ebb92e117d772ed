"""The NICs and switches of RoCE and Ultra Ethernet, packet by packet, with no I/O. `data_plane.py` is the way in.

Nothing here is scaled: packets have the target's size and number, and times are whole picoseconds. Cython compiles
each module that has a .pxd file, which gives the C types of its classes. docs/roce.md describes the mechanisms.
"""
