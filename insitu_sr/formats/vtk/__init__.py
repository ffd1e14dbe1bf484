"""The formats of VTK and ParaView, and the grid model that they share."""
