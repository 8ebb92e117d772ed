"""Studies: one scenario over a grid of settings, with a table and a plot. The YAML files here are bundled ones."""
