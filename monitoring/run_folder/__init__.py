"""The stored format of a run, with its writer and its reader."""
