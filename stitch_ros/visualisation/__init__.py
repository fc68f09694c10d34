"""Images of the camera view and of the map."""
