"""From data files to token files."""
