"""Writes a Dataset to any format, in boxes, from several ranks and with resuming."""
