"""Kernels that turn text into words and runs of words."""
