"""The jobs behind the commands, such as reduce, reconstruct and verify."""
