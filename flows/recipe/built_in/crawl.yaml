# WARC files or HTML pages to deduplicated text, with FineWeb's filters. It needs the extra `html`.
steps:
  # urls: {block: [blocked-domains.txt]}
  extract: {extractor: resiliparse}
  clean:
  language: {keep: [en], min_confidence: 0.65}
  quality:
    rules: [gopher_repetition, gopher_quality, c4, fineweb]
  pii:
  # decontaminate: {against: [benchmarks/], field: question}
  exact:
  fuzzy: {threshold: 0.8}
  # classify: {model: HuggingFaceFW/fineweb-edu-classifier, min_score: 2.5}
  # passages: {min_characters: 200}
