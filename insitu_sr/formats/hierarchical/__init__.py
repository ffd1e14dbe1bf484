"""The parts of the HDF5 and BP formats: openPMD, and datasets that are described step by step."""
