"""The trained networks, evaluated in NumPy so that a robot loads no torch. `networks` has their trainable modules."""
