"""How the hosts carry messages over the links. `transport.py` is the interface, and TCP implements it."""
