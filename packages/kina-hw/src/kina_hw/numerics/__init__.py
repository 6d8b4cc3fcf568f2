"""Core's arithmetic in tile instructions. A lane's result never depends on how many lanes there are."""
