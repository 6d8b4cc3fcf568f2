"""The tile IR: structured loops over vectors and flat memory, with nothing left of tensors."""

ENTRY = "kina_entry"
