"""Joins the files of a directory, or the groups of a file, into one dataset."""
