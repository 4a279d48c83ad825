"""The recipe: its model, the loading of YAML files and flags, and the built-in recipes."""
