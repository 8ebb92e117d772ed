"""The models' calculations. No rank sees their results, and they are never fitted to a run."""
