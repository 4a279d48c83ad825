"""What the steps that run a model share: finding it, loading it, batching for it, and storing its results."""
