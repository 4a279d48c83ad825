"""Kernels that measure a text for the quality rules."""
