"""Names that usually label a record's text. They tell a header from a title, and a record from a wrapper."""

_TEXT_NAMES = frozenset(
    {"text", "content", "body", "document", "sentence", "article", "review", "comment", "raw_content"}
    | {"instruction", "input", "output", "response", "prompt", "completion", "question", "answer"}
    | {"messages", "conversations", "conversation", "dialog", "dialogue", "turns", "chat", "chosen"}
    | {"contents", "raw_text", "page_content", "full_text", "query", "problem", "solution"}
)


def names_text(name: str) -> bool:
    return name.strip().lower() in _TEXT_NAMES
