"""A record as steps see it: its fields, its text, and the edits made to them."""
