"""Generators and interpolators, one to a file, behind the interfaces in `protocols.py`."""
