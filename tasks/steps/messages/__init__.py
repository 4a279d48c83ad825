"""The `messages` step: every example in the conversational layout of TRL."""
