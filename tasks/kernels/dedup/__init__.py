"""Kernels that compute MinHash signatures and compare them."""
