"""Access to ADIOS2."""
