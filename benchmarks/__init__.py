"""Measurements of speed and of calibration. Each module runs as `python -m benchmarks.NAME`."""
