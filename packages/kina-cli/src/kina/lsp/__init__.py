"""The language server. Only `server` and `messages` know the protocol; the rest works on offsets."""
