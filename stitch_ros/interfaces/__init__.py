"""The values and protocols that the layers exchange."""
