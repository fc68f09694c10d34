"""The contents of a map, their maintenance and their file format."""
