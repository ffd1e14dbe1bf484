"""Reads runs at full resolution, by reconstructing them from their coarse steps."""
