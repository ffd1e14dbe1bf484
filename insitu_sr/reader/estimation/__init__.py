"""The error of a reconstruction, from what the run stores about it."""
