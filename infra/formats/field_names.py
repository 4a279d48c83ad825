"""The names that data sets usually give to the fields that hold their text."""

import functools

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
ROLE_KEYS = ("role", "from", "speaker", "author")  # In a turn, these say who speaks.
REASONING = (
    *("reasoning", "reasoning_content", "reasoning_trace", "thinking", "thought", "thoughts"),
    *("chain_of_thought", "cot", "complex_cot", "long_cot", "rationale", "scratchpad"),
    *("think", "thought_process", "thinking_process", "reasoning_steps", "reasoning_chain", "chainofthought"),
)
ATTACHMENTS = {
    kind + ending: kind
    for kind in ("image", "audio", "video")
    for ending in ("", "s", "_url", "_urls", "_path", "_paths")
}
# These count as attachments only in a record with none of `ATTACHMENTS`. Otherwise they just describe it.
RARE_ATTACHMENTS = {
    stem + ending: "image" if stem == "img" else stem
    for stem in ("image", "img", "audio", "video")
    for ending in ("_id", "_file", "_filename", "_name", "_bytes", "_base64", *(f"_{n}" for n in range(10)))
} | dict.fromkeys(("img", "imgs", "img_path", "img_url", "picture", "photo"), "image")
# The choices of a question, when each has a field of its own.
CHOICES = tuple(
    stem + mark
    for stem in ("", "op", "option", "option_", "choice", "choice_", "ending", "distractor")
    for mark in ("abcdefghij0123456789" if stem else "abcdefghij")
)
# These count as the answer only in a record with none of `ANSWERS`. Otherwise they hold a reference answer.
RARE_ANSWERS = (
    *("canonical_solution", "target", "outputs", "reply", "final_answer", "correct_answer", "answerkey"),
    *("ground_truth", "gold"),
)
TESTS = ("test", "tests", "test_list")
# A better and a worse answer, or passages that do and do not fit a query.
CHOSEN = (
    *("chosen", "chosen_response", "response_chosen", "chosen_answer", "preferred_output", "response_j"),
    *("pos", "positive", "positives", "positive_passages", "positive_ctxs", "positive_document"),
)
REJECTED = (
    *("rejected", "rejected_response", "response_rejected", "rejected_answer", "non_preferred_output"),
    *("response_k", "neg", "negative", "negatives"),
    *("negative_passages", "negative_ctxs", "negative_document"),
    *("hard_negative", "hard_negatives", "hard_negative_ctxs", *(f"negative_{n}" for n in range(1, 101))),
)
# Two answers, and the fields that say which is better or whether a single answer is good.
CANDIDATES = tuple(
    stem + mark
    for stem in ("response", "answer", "output", "completion", "conversation")
    for mark in ("_a", "_b", "_0", "_1", "_2", "0", "1", "2")
)
VERDICTS = ("winner", "winner_model_b", "preferred", "preference", "better_response_id", "label", "kto_tag")
PASSAGES = ("text", "passage", "paragraph", *PLAIN)
TITLES = ("title", "headline", "heading", "subject")
DOCUMENT_PARTS = (*TITLES, *PASSAGES, "abstract", "paragraphs", "sentences", "lines", "sections", "pages")

# The role that each field has in an example. Fields are read in the order in which they are listed here.
_MEANINGS = {
    **dict.fromkeys(CHATS, "chat"),
    "history": "history",
    **dict.fromkeys((name for name in PASSAGES if name != "code"), "context"),
    **dict.fromkeys((*ASKS, "anchor"), "ask"),
    "context": "context",
    **dict.fromkeys(("input", "inputs", "code", "choices", "options"), "detail"),
    **dict.fromkeys(REASONING, "reasoning"),
    **dict.fromkeys((*ANSWERS, *RARE_ANSWERS, *TESTS), "answer"),
    **dict.fromkeys(CHOSEN, "chosen"),
    **dict.fromkeys(REJECTED, "rejected"),
    **dict.fromkeys(CANDIDATES, "candidate"),
    **dict.fromkeys(VERDICTS, "verdict"),
    **dict.fromkeys(("tools", "functions"), "tools"),
    **dict.fromkeys(("system", "system_prompt", "system_message", "instructions"), "system"),
    **dict.fromkeys(("system_instruction", "systeminstruction"), "system"),
    **dict.fromkeys((*ATTACHMENTS, *RARE_ATTACHMENTS), "attachment"),
}
_ORDER = {name: n for n, name in enumerate(_MEANINGS)}
# Choices are ordered like `options` but get no meaning: a field `a` that the user names may be the answer.
_ORDER |= dict.fromkeys(CHOICES, _ORDER["options"])

# These can name a text field, but are not taken as evidence of one: a wrapper often has a status `code`.
_NO_EVIDENCE = {"markdown", "code", "plain_text", "answers", "targets"}
_EVIDENCE = {"text", "review", "comment", "input", "chosen", *PLAIN, *CHATS, *ASKS, *ANSWERS} - _NO_EVIDENCE


def names_text(name: str) -> bool:
    """Whether the name marks a CSV row as the header, or a JSON object as a record rather than a wrapper."""
    return name.strip().lower() in _EVIDENCE


@functools.lru_cache(maxsize=1024)
def plain_name(path: str) -> str:
    """The last name in a dotted path, as the lists above spell it."""
    return path.rpartition(".")[2].strip().lower().replace(" ", "_").replace("-", "_")


def meaning_of(path: str) -> str | None:
    return _MEANINGS.get(plain_name(path))


def reading_order(path: str) -> int:
    """Sorts a request before its details, and those before its answers."""
    return _ORDER.get(plain_name(path), -1)
