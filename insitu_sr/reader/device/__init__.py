"""Reads steps into torch tensors on a GPU."""
