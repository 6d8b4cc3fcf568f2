"""Functions that have a mesh: their plans, their calls and their jobs. Other programs never import this."""
