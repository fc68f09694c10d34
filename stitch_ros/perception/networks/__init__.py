"""The torch modules. Their attribute names are tensor names in model files, and must not change."""
