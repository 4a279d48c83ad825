"""Recognising the records that were taken down, and their copies."""
