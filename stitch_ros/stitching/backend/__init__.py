"""The joint optimisation of keyframe and landmark poses."""
