"""The generator that removes the quantisation error from decoded values."""
