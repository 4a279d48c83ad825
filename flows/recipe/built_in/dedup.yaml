# Remove exact and near duplicates, and change nothing else.
steps:
  exact:
  fuzzy: {threshold: 0.8}
