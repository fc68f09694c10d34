"""Short-lived clients of a running system."""
