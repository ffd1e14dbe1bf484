"""Stored runs: their step index, records, coarse volumes and samples."""
