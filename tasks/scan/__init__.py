"""The scan, which reads every record once, and the corpus that it leaves for later stages."""
