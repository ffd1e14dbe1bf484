"""Simulations that write runs. The package ships them for `insitu-sr demo`."""
