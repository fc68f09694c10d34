"""The ground truth that the demo needs: routes, goals, their metrics, and the recording of a run."""
