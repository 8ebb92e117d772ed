"""The rules that find doubts, warnings, notes and choices. `rules` lists them."""
