"""A recipe served as a Prefect deployment: its parameters, and what its runs show in the UI."""
