"""Recorded and generated inputs that need no rendering."""
