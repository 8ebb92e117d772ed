"""A fabric as data: nodes, links, routes and addresses."""
