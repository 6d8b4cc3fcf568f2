"""From a plan to the tile IR: the host code that sequences it, and the loops of each kernel."""
