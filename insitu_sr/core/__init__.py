"""Geometry, options and array helpers that every layer uses."""
