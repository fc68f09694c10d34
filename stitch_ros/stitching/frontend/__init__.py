"""The per-frame estimator: odometry, pose filtering, data association and relocalisation."""
