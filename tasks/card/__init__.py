"""What the data card needs to know about each data file."""
