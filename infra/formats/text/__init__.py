"""Plain text, CSV and WET files."""
