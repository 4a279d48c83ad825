"""The stage that writes the output's files."""
