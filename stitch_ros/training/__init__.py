"""Training of object models from rendered meshes and from bags. Nothing here is needed for inference."""
