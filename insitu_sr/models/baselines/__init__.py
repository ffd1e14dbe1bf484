"""The methods that the papers compare with, behind the same interface as our own."""
