# Raw web text to a training set, with FineWeb's filters in FineWeb's order.
steps:
  clean:
  language: {keep: [en], min_confidence: 0.65}
  quality:
    rules: [gopher_repetition, gopher_quality, c4, fineweb]
    # Every threshold is an option, and null turns a rule off:
    # gopher_quality: {min_words: 30, min_stop_words: null}
  pii:
  # decontaminate: {against: [benchmarks/], field: question}
  exact:
  fuzzy: {threshold: 0.8}
