"""Readers and writers of standard file formats, behind one in-memory `Dataset`."""
