"""A simulator's output beside a run. Each format has a reader, which matches it to what was measured."""
