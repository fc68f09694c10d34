"""The voting and binding layers of "3D Object-Oriented Learning", as torch modules."""
