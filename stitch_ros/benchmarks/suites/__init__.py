"""One module per suite, each with a `measure_metrics(config)` function."""
