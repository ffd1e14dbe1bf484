"""The Writer. It runs on every rank, so nothing here imports torch."""
