"""scapy keeps a cache in the home folder. One that a run under sudo made there would break its owner's runs."""

import os


def avoid_a_foreign_scapy_cache() -> None:
    """Call it before scapy's layers are imported. The cache is used only where it, or its place, is this user's own."""
    import scapy.main

    folder = scapy.main.SCAPY_CACHE_FOLDER
    if folder and os.access(folder.parent, os.X_OK):
        nearest = folder if folder.exists() else folder.parent
        if nearest.stat().st_uid == os.geteuid():
            return
    scapy.main.SCAPY_CACHE_FOLDER = None
