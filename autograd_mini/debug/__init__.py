"""Finding out what went wrong: `detect_anomaly` and `draw`."""
