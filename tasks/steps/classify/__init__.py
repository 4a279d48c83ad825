"""The `classify` step.

The driver learns a model's labels and size from its files, through `fasttext_file` or `transformer_files`.
Workers load it in `fasttext_scorer` or `transformer_scorer`, for the stage in `scoring`.
"""
