# A mix of chats and instructions, or of preference pairs, to a set that a trainer takes as it is.
steps:
  messages:
  clean:
  # language: {keep: [en], annotate: true}
  pii:
  # decontaminate: {against: [benchmarks/], field: question}
  exact:
  fuzzy: {threshold: 0.8}
  split: {validation: 0.05}
  # tokenize: {tokenizer: Qwen/Qwen3-0.6B, mask: assistant}
