# Chats and instructions to a training set. The rules for web pages are off: "42" is a good answer.
steps:
  clean:
  # language: {keep: [en]}
  quality: {rules: [], min_characters: 1}
  pii:
  # decontaminate: {against: [benchmarks/], field: question}
  exact:
  fuzzy: {threshold: 0.8}
