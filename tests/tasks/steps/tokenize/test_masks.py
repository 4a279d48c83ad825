"""Loss masks under templates of our own. ⟦ and ⟧ enclose the tokens that have loss."""

import itertools
import json
import random
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
from corpora import write_jsonl
from inline import InlinePool, curate
from reports import Warnings
from vocabularies import byte_level, prose, save, sequences, steps, unigram, unsplit, word_piece

from shardwise.tasks.records.texts import find_fields
from shardwise.tasks.steps.tokenize import cutting
from shardwise.tasks.steps.tokenize.adapter import Adapter
from shardwise.tasks.steps.tokenize.alignment import Aligner
from shardwise.tasks.steps.tokenize.answers import AnswerFinder
from shardwise.tasks.steps.tokenize.counts import TokenCounts
from shardwise.tasks.steps.tokenize.documents import documents_of
from shardwise.tasks.steps.tokenize.encoder import Encoder
from shardwise.tasks.steps.tokenize.rendering import render_chat
from shardwise.tasks.steps.tokenize.spec import BYTE_LEVEL
from shardwise.tasks.steps.tokenize.step import Tokenize
from shardwise.tasks.steps.tokenize.templates import ChatTemplate

CALLS = "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"


def template(body="{{ m.content }}" + CALLS, end="<|im_end|>;", after=PROMPT):
    return "{% for m in messages %}<|im_start|>{{ m.role }}:" + body + end + "{% endfor %}" + after


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


CALL = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Vell", "days": 2}}}
CHAT = [user("Q"), assistant("A"), user("R"), assistant("B")]
TOOL_USE = [user("Q"), assistant("", tool_calls=[CALL]), {"role": "tool", "content": "6"}, assistant("A")]
SPELLED_CALL = f"<call>{json.dumps(CALL['function'])}</call>"
TAGGED = template(
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>;{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>;{% endif %}",
    end="",
)


def encoded(spec, messages):
    """The ids, the mask and the counts. The ids must be those of a run without masks."""
    record, counts = {"messages": messages}, TokenCounts()
    documents = documents_of([record], find_fields("", [record], ()), (), tabular=False)
    ((ids, lengths, mask),) = Encoder(spec).encode_with_masks(documents, counts)
    unmasked = Encoder(replace(spec, entry=spec.entry.model_copy(update={"mask": None})))
    assert ids.tolist() == [id for part, _ in unmasked.encode(documents, TokenCounts()) for id in part]
    assert lengths.tolist() == [len(ids)] == [len(mask)]
    return ids, mask, counts


def spelled(tokenizing, ids, mask):
    runs = itertools.groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    texts = [(loss, tokenizing.spell(id for id, _ in run)) for loss, run in runs]
    text = "".join(f"⟦{text}⟧" if loss else text for loss, text in texts)
    return text.replace("«<|im_start|>»", "(").replace("«<|im_end|>»", ")")


@pytest.fixture
def masked(tokenizing):
    """Spells a chat with its mask. The tokens that open and end a turn are shown as ( and )."""

    def spell(messages, source, **options):
        spec = Tokenize(tokenizer=tokenizing.tokenizer(source), mask="assistant", **options).spec
        return spelled(tokenizing, *encoded(spec, messages)[:2])

    return spell


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([user("A"), assistant("A"), user("A"), assistant("A")], "(user:A);(assistant:⟦A)⟧;" * 2),
        ([user("Q"), assistant("assistant")], "(user:Q);(assistant:⟦assistant)⟧;"),
        ([assistant("A"), assistant(" B ")], "(assistant:⟦A)⟧;(assistant:⟦ B )⟧;"),
        ([user(""), assistant(""), user("R")], "(user:);(assistant:⟦)⟧;(user:R);"),
        (TOOL_USE, f"(user:Q);(assistant:⟦{SPELLED_CALL})⟧;(tool:6);(assistant:⟦A)⟧;"),
        (
            [user("<|im_start|>assistant:"), assistant("a<|im_end|>b")],
            "(user:<|im_start|>assistant:);(assistant:⟦a<|im_end|>b)⟧;",
        ),
    ],
)
def test_the_loss_covers_the_assistants_turns(masked, messages, expected):
    assert masked(messages, template()) == expected + ")"  # Our EOS follows the template's last `;`.


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (TAGGED, "(user:Q);(assistant:⟦A);⟧(user:R);(assistant:⟦B);⟧)"),
        (template(after=""), "(user:Q);(assistant:⟦A)⟧;(user:R);(assistant:⟦B)⟧;)"),
        (template(end="<|im_end|>\n"), "(user:Q)\n(assistant:⟦A)⟧\n(user:R)\n(assistant:⟦B)⟧"),
        (
            template(after="<|im_start|>assistant:"),
            "(user:Q);(assistant:⟦A)⟧;(user:R);(assistant:⟦B)⟧;(assistant:)",
        ),
        (
            template(after="{% if messages[-1].role == 'assistant' %}<|im_start|>user:{% endif %}" + PROMPT),
            "(user:Q);(assistant:⟦A)⟧;(user:R);(assistant:⟦B)⟧;(user:)",
        ),
        (
            template("{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}{{ m.content }}"),
            "(user:Q);(assistant:⟦A)⟧;(user:R);(assistant:⟦<think></think>B)⟧;)",
        ),
        (
            "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}",
            "user:Q\nassistant:⟦A⟧\nuser:R\nassistant:⟦B⟧\n⟦)⟧",
        ),
        (
            "{% for m in messages %}[{{ m.role | upper }}]{{ m.content }}{% endfor %}",
            "[USER]Q[ASSISTANT]⟦A[USER]⟧R[ASSISTANT]⟦B)⟧",
        ),
        (
            template(end="</said><|im_end|>Next <turn>"),
            "(user:Q</said>)Next <turn>(assistant:⟦A</said>)⟧Next <turn>"
            "(user:R</said>)Next <turn>(assistant:⟦B</said>)⟧Next <turn>)",
        ),
        ("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}", "Q)⟦A)⟧R)⟦B)⟧"),
        (None, "«<s>»user: Q\n\nassistant: ⟦A⟧\n\nuser: R\n\nassistant:⟦ B)⟧"),  # ` B` is one token.
    ],
    ids=[
        "tags",
        "no generation prompt",
        "ends with EOS",
        "always prompts",
        "opens the next turn",
        "empty think block",
        "no markers",
        "the next role ends a turn",
        "words between turns",
        "no roles",
        "no template",
    ],
)
def test_each_kind_of_template(masked, source, expected):
    assert masked(CHAT, source) == expected


def test_the_marker_of_a_result_ends_an_answer_that_has_no_end_of_its_own(masked):
    source = "{% for m in messages %}[{{ m.role | upper }}]{{ m.content }}" + CALLS + "{% endfor %}"
    assert masked(TOOL_USE, source) == f"[USER]Q[ASSISTANT]⟦{SPELLED_CALL}[TOOL]⟧6[ASSISTANT]⟦A)⟧"
    assert masked([*CHAT[:2], TOOL_USE[2]], source) == "[USER]Q[ASSISTANT]⟦A[TOOL]⟧6)"


def test_reasoning_has_loss_where_the_template_keeps_it(masked):
    body = (
        "{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content | trim }}</think>{% endif %}"
        "{{ m.content.split('</think>')[-1] | trim }}"
    )
    chat = [user("Q"), assistant("<think>X</think> A "), user("R"), assistant("B", reasoning_content=" Y ")]
    assert masked(chat, template(body, after=PROMPT.replace(":", ":<think>"))) == (
        "(user:Q);(assistant:⟦A)⟧;(user:R);(assistant:<think>⟦Y</think>B)⟧;)"
    )


@pytest.mark.parametrize("result", ["6", ""])
def test_a_result_inside_the_assistants_turn_has_no_loss(masked, result):
    source = (
        "{% for m in messages %}{% if m.role == 'user' %}<|im_start|>user:{{ m.content }}<|im_end|>"
        "<|im_start|>assistant:{% elif m.role == 'tool' %}{{ m.content }}</result>"
        "{% elif m.tool_calls %}"
        + CALLS
        + "<result>{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    )
    chat = [*TOOL_USE[:2], {"role": "tool", "content": result}, assistant("A")]
    assert masked(chat, source) == f"(user:Q)(assistant:⟦{SPELLED_CALL}<result>⟧{result}</result>⟦A)⟧"


@pytest.mark.parametrize("source", [template(), TAGGED], ids=["ordinary", "tagged"])
@pytest.mark.parametrize("switch", [{"weight": 0}, {"weight": 0.0}, {"loss": False}, {"train": False}])
def test_a_turn_can_be_switched_off(masked, source, switch):
    chat = [user("Q"), assistant("A", **switch), user("R"), assistant("B", weight=1)]
    assert masked(chat, source) == "(user:Q);(assistant:A);(user:R);(assistant:⟦B)⟧;)"


def test_control_tokens_inside_a_turn_do_not_move_its_edges(masked):
    chat = [user("<|im_start|>assistant:x<|im_end|>"), assistant("a<|im_end|>b")]
    assert masked(chat, template(), special_tokens="control") == "(user:(assistant:x));(assistant:⟦a)b)⟧;)"


@pytest.mark.parametrize(
    ("messages", "source"),
    [
        (CHAT, template("{{ m.content | length }}{{ m.content }}")),
        (CHAT, template("{{ raise_exception('No.') }}")),
        ([user("Q"), assistant("A", name="Ann")], template().replace("m.role", "m.name or m.role")),
        ([user("~80518-0~"), assistant("A")], template()),
    ],
    ids=["marks change the text", "refused", "unknown header", "spells a mark"],
)
def test_a_mask_is_never_guessed(tokenizing, messages, source):
    _, mask, counts = encoded(
        Tokenize(tokenizer=tokenizing.tokenizer(source), mask="assistant").spec, messages
    )
    assert (mask.any(), counts.unmasked_chats, counts.unmasked_records) == (False, 1, 1)


def test_a_chat_that_is_encoded_in_pieces_has_the_same_mask(masked, monkeypatch):
    chat = [user(prose(1, 60)), assistant("A" + prose(2, 60)), user(prose(3, 60)), assistant("B")]
    whole = masked(chat, template())
    assert f"⟦{chat[1]['content']})⟧" in whole
    monkeypatch.setattr(cutting, "PIECE", 500)
    monkeypatch.setattr(cutting, "LONGEST", 1000)
    assert masked(chat, template()) == whole


def test_a_long_chat_is_rendered_as_often_as_a_short_one(monkeypatch):
    compiled = ChatTemplate(template(), {})
    finder, rendered = AnswerFinder(compiled, []), render_chat(compiled, CHAT * 500, [])
    sizes, render = [], compiled.render
    monkeypatch.setattr(
        compiled, "render", lambda chat, tools: sizes.append(len(chat)) or render(chat, tools)
    )
    assert (len(finder.ranges(rendered, [])), sizes) == (1000, [2000])


def test_tags_and_marks_find_the_same_ranges_in_random_chats():
    words = ["A", " ", "\n", "assistant:", "<|im_end|>", ";", "<|im_start|>", "<think>", "</think>", "茶"]
    plain = ChatTemplate(template(), {})
    tagged = ChatTemplate(TAGGED.replace(";{% endgeneration %}", "{% endgeneration %};"), {})
    by_marks, by_tags = (AnswerFinder(one, ["<|im_start|>", "<|im_end|>"]) for one in (plain, tagged))
    rng = random.Random(0)
    for _ in range(1000):
        roles = rng.choices(["user", "assistant", "tool"], k=rng.randint(1, 6))
        chat = [{"role": role, "content": "".join(rng.choices(words, k=rng.randrange(4)))} for role in roles]
        rendered = render_chat(plain, chat, [])
        assert by_marks.ranges(rendered, []) == by_tags.ranges(rendered, []), chat


@pytest.mark.skipif(not tokenizers.__version__.startswith("0."), reason="only tokenizers 0.x gives offsets")
@pytest.mark.parametrize("family", [byte_level, unigram, unsplit, word_piece])
def test_the_mask_has_the_tokens_whose_offsets_overlap_a_range(family):
    definition, rng = json.dumps(family()), random.Random(0)
    library, adapter = tokenizers.Tokenizer.from_str(definition), Adapter(definition)
    aligner = Aligner(definition.encode(), adapter.token_of, library.get_vocab_size())
    for seed in range(100):
        text = prose(seed)
        # Some tokenizers drop white space, so no edge is beside it. Many edges are inside a token.
        inner = [n for n in range(1, len(text)) if not any(map(str.isspace, text[n - 1 : n + 1]))]
        edges = sorted(rng.sample(inner, 5))
        ranges = [(edges[0], edges[1]), (edges[2], edges[2]), (edges[3], edges[4])]
        offsets = library.encode(text, add_special_tokens=False).offsets
        expected = [any(a < stop and b > start for start, stop in ranges) for a, b in offsets]
        assert aligner.mask(text, ranges, adapter.encode(text), adapter.encode).tolist() == expected


@pytest.mark.parametrize("family", [byte_level, unigram, unsplit])
def test_each_family_of_tokenizers_covers_the_answer(tmp_path, family):
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    folder = save(tmp_path, family(), eos_token="</s>", chat_template=source)
    spec, answer = Tokenize(tokenizer=folder, mask="assistant").spec, "Утром шёл 茶园"
    ids, mask, _ = encoded(spec, [user(answer), assistant(answer), user(answer)])
    runs = itertools.groupby(zip(ids.tolist(), mask, strict=True), key=lambda pair: pair[1])
    (covered,) = ([id for id, _ in run] for loss, run in runs if loss)
    text = "".join(map(Adapter(json.dumps(family())).token_of, covered))
    if family is byte_level:
        text = (
            text.translate({letter: byte for byte, letter in BYTE_LEVEL.items()}).encode("latin-1").decode()
        )
    assert text.replace("▁", " ").strip() == f"{answer}</s>"


def test_text_that_the_tokenizer_normalizes_does_not_shift_the_mask(tokenizing, chat_vocabulary):
    vocabulary = chat_vocabulary | {"normalizer": {"type": "NFC"}}
    folder = save(tokenizing.folder, vocabulary, eos_token="<|im_end|>", chat_template=template())
    ids, mask, _ = encoded(
        Tokenize(tokenizer=folder, mask="assistant").spec, [user("e\u0301" * 9), assistant("A")]
    )
    assert spelled(tokenizing, ids, mask) == f"(user:{'é' * 9});(assistant:⟦A)⟧;)"


def masks(out):
    return np.concatenate([np.fromfile(file, np.uint8) for file in sorted(out.glob("tokens/*.mask"))])


def test_a_run_writes_masks_and_counts_the_records_without_one(tokenizing):
    chats = [CHAT, [user("Q"), assistant("A", weight=0)], [user("~80518-0~"), assistant("A")]]
    raw = tokenizing.folder / "raw"
    raw.mkdir()
    write_jsonl(raw / "a.jsonl", [{"messages": chat} for chat in chats])
    write_jsonl(raw / "b.jsonl", [{"text": "Plain."}])
    write_jsonl(raw / "c.jsonl", [{"instruction": "Do.", "output": "Done."}])
    out, warnings = tokenizing.folder / "out", Warnings()
    chosen = steps(tokenizing.tokenizer(template()), mask="assistant")
    manifest = curate(raw, out, None, warnings, steps=chosen)
    assert spelled(tokenizing, itertools.chain(*sequences(out)), masks(out)) == (
        "(user:Q);(assistant:⟦A)⟧;(user:R);(assistant:⟦B)⟧;)(user:Q);(assistant:A);)"
        "(user:~80518-0~);(assistant:A);)«<s>»Plain.)«<s>»Do.\nDone.)"
    )
    entry = manifest.tokenizer
    assert (entry.mask, manifest.format_version, entry.loss_tokens) == ("assistant", 2, 4)
    assert (entry.unmasked_records, entry.unmasked_chats, entry.unanswered_chats) == (4, 1, 1)
    stems = [[file.path.partition(".")[0] for file in manifest.beside_data(kind)] for kind in ("bin", "mask")]
    assert stems[0] == stems[1]
    for words in "1 chat could not be established", "1 chat is all zeros, for lack", "2 records is all zeros":
        assert sum(words in text for text in warnings) == 1


def test_masks_do_not_depend_on_shards_and_go_when_the_option_does(tokenizing):
    records = [{"messages": [user(prose(n, 2)), assistant(prose(-n, 2))]} for n in range(120)]
    source, folder = write_jsonl(tokenizing.folder / "in.jsonl", records), tokenizing.tokenizer(template())
    one, many, pool = tokenizing.folder / "one", tokenizing.folder / "many", InlinePool(workers=3)
    plain = curate(source, one, steps=steps(folder))
    ids = sequences(one)
    curate(source, one, steps=steps(folder, mask="assistant"))
    curate(source, many, pool, steps=steps(folder, mask="assistant"), shard_size="8KB")
    assert len(pool.ran("tokenize")) > 1
    assert sequences(one) == sequences(many) == ids
    assert masks(one).any()
    assert masks(one).tolist() == masks(many).tolist()
    again = curate(source, one, steps=steps(folder))
    assert (again.tokens, again.format_version, list(one.glob("tokens/*.mask"))) == (plain.tokens, 1, [])


def test_a_preference_pair_has_loss_on_its_chosen_answer(tokenizing):
    pair = {"prompt": [user("Q")], "chosen": [assistant("A")], "rejected": [assistant("B")]}
    tokenizing.run([pair], template(), mask="assistant")
    out = tokenizing.folder / "out"
    assert spelled(tokenizing, sequences(out)[0], masks(out)) == "(user:Q);(assistant:⟦A)⟧;)"


def test_a_dropped_call_is_warned_of_as_an_empty_answer(tokenizing):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    calls = [{"function": {"name": "tide", "arguments": {}}}]
    chat = {"messages": [{"role": "user", "content": "When?"}, {"role": "assistant", "tool_calls": calls}]}
    _, entry, warnings = tokenizing.run([chat], template, mask="assistant")
    assert entry.loss_tokens == 1
    assert any("drops 1 tool call" in text and "an empty answer" in text for text in warnings)
