"""What one stage does to one shard."""
