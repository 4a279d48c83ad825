"""Kernels that compare and cluster embeddings."""
