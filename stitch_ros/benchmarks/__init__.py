"""Benchmark suites, which compare the product with ground truth. Only the command line imports this package."""
