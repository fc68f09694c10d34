"""Goals: locating images, matching them directly with the live view, named places and objects."""
