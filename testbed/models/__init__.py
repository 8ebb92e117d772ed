"""The alpha-beta and flow models. No rank sees their results, and they are never fitted to a run."""
