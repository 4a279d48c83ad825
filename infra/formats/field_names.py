"""The names that data sets usually give to the fields that hold their text."""

PLAIN = (
    *("content", "contents", "body", "document", "article", "sentence", "markdown", "code"),
    *("raw_content", "raw_text", "page_content", "full_text", "plain_text"),
)
CHATS = ("messages", "conversations", "conversation", "dialog", "dialogue", "chat", "turns")
ASKS = ("instruction", "prompt", "question", "query", "problem")
DETAILS = ("history", "context", "input", "inputs", "choices", "options")
ANSWERS = ("output", "response", "completion", "solution", "answer", "answers", "targets")
PREFERENCES = ("chosen", "rejected")
SETUP = ("tools", "functions", "system", "system_prompt")

# These can name a text field, but are not taken as evidence of one: a wrapper often has a status `code`.
_NO_EVIDENCE = {"markdown", "code", "plain_text", "answers", "targets"}
_EVIDENCE = {"text", "review", "comment", "input", "chosen", *PLAIN, *CHATS, *ASKS, *ANSWERS} - _NO_EVIDENCE


def names_text(name: str) -> bool:
    """Whether the name marks a CSV row as the header, or a JSON object as a record rather than a wrapper."""
    return name.strip().lower() in _EVIDENCE
