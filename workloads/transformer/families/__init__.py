"""One file for each family of models. `catalogue` lists them."""
