"""File formats: recognising sources, staging them, reading them by range and writing records."""
