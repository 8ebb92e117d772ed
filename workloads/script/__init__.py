"""Users' own programs. Each is first rehearsed on loopback, and what it did there becomes a plan.

It then runs across the fabric, where that plan paces its compute and holds its calls for their circuits.
"""
