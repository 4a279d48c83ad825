"""What the record steps work with. Their options are in `steps`, which must stay quick to import."""
