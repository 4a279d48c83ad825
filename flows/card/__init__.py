"""The data card, README.md."""
