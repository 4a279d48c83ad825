"""Small tokenizers of each family, written as JSON so that either generation of the library loads them."""

import itertools
import json
import random
import struct
from collections import Counter

import numpy as np
import pytest
import tokenizers

from shardwise.tasks.steps.tokenize.spec import BYTE_LEVEL

SENTENCES = [
    "The river rose in the night, and the ferry didn't run.",
    "Über die Brücke fährt kein Zug mehr; wir gehen zu Fuß!",
    "Утром шёл снег, а к вечеру всё растаяло.",
    "山上的茶园在清晨被雾笼罩，工人们已经开始采摘。",
    "駅前の本屋は九時に開きますが、日曜日は休みです。",
    "ฝนตกหนักตลอดทั้งคืนและถนนหน้าบ้านมีน้ำท่วม",
    "وصل القطار متأخراً فانتظرنا في المحطة.",
    "बाज़ार में आज बहुत भीड़ थी।",
    "def area(r):\n    return 3.14159 * r ** 2  # 🙂\n\n",
    "Is it 1234567 or 7654321?  Nobody\tknows...",
]
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def prose(seed, sentences=8):
    rng = random.Random(seed)
    return "".join(rng.choice(SENTENCES) + rng.choice([" ", " ", "\n", ""]) for _ in range(sentences))


def _learn(words, alphabet, count=150):
    """Byte-pair merges, most frequent first."""
    words, merges = [list(word) for word in words], []
    for _ in range(count):
        pairs = Counter(pair for word in words for pair in itertools.pairwise(word))
        merges.append(pair := pairs.most_common(1)[0][0])
        for word in words:
            for n in range(len(word) - 1, 0, -1):
                if tuple(word[n - 1 : n + 1]) == pair:
                    word[n - 1 : n + 1] = ["".join(pair)]
    tokens = dict.fromkeys([*alphabet, *map("".join, merges)])
    return {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges}


def definition(model, special, before=(), after=(), **parts):
    vocab = model["vocab"]
    ids = dict(vocab) if isinstance(vocab, dict) else {token: n for n, (token, _) in enumerate(vocab)}
    for token in special:
        ids.setdefault(token, len(ids))
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    marks = [[{"SpecialToken": {"id": token, "type_id": 0}} for token in side] for side in (before, after)]
    processor = {
        "type": "TemplateProcessing",
        "single": [*marks[0], first, *marks[1]],
        "pair": [first, second],
        "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in (*before, *after)},
    }
    return {
        "version": "1.0",
        **dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "decoder"]),
        "added_tokens": [{"id": ids[t], "content": t, "special": True, **flags} for t in special],
        "post_processor": processor if before or after else None,
        "model": model,
        **parts,
    }


def byte_level(special=("<s>", "</s>", "<mask>"), **options):
    words = [
        f" {word}".encode().decode("latin-1").translate(BYTE_LEVEL) for s in SENTENCES for word in s.split()
    ]
    model = _learn([*words, *["aaaa"] * 9], [chr(BYTE_LEVEL.get(byte, byte)) for byte in range(256)])
    return definition(model, special, pre_tokenizer=_BYTES, decoder=_BYTES, **options)


def _characters():
    return sorted(set("".join(SENTENCES) + "</s>▁") - set(" \n\t"))


def unigram():
    """Like T5's: EOS is in the model's own vocabulary, and ends each text."""
    rng = random.Random(0)
    words = {f"▁{word}"[n : n + 4] for sentence in SENTENCES for word in sentence.split() for n in (0, 2, 5)}
    pieces = [[piece, -3 - rng.random()] for piece in sorted((words | set(_characters())) - {""})]
    model = {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0.0], ["</s>", 0.0], *pieces]}
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    split = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}
    return definition(model, ["<unk>", "</s>"], after=["</s>"], pre_tokenizer=split)


def unsplit():
    """Like Llama 2's: no pre-tokenizer, a mark before each text, and merges across spaces."""
    model = _learn([f"▁{s}".replace(" ", "▁") for s in SENTENCES], ["<unk>", "\n", "\t", *_characters()])
    marks = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    normalizer = {"type": "Sequence", "normalizers": marks}
    return definition(
        model | {"unk_token": "<unk>"}, ["<unk>", "<s>", "</s>"], ["<s>"], normalizer=normalizer
    )


def word_piece(**options):
    words = [word for sentence in SENTENCES for word in sentence.split() if word.isalpha()]
    tokens = dict.fromkeys(
        ["[UNK]", "[CLS]", "[SEP]", *_characters(), *(f"##{c}" for c in _characters()), *words]
    )
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: n for n, token in enumerate(tokens)},
    }
    split = {"type": "BertPreTokenizer"}
    return definition(
        model, ["[UNK]", "[CLS]", "[SEP]"], ["[CLS]"], ["[SEP]"], pre_tokenizer=split, **options
    )


def numbered(words, added):
    """`w0`, `w1` and so on, and then special tokens, of which the last is `</s>`."""
    model = {"type": "WordLevel", "unk_token": "w0", "vocab": {f"w{n}": n for n in range(words)}}
    special = [*(f"<extra{n}>" for n in range(added - 1)), "</s>"]
    return definition(model, special, pre_tokenizer={"type": "WhitespaceSplit"})


def save(folder, tokenizer, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def from_hub(name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "tokenizer.json")
    except Exception as error:
        pytest.skip(f"the hub cannot be reached for {name}: {type(error).__name__}")


def whole_text(path, markup=False):
    """The library's own encoding of a whole text, as a function."""
    with open(path if path.endswith(".json") else f"{path}/tokenizer.json") as file:
        given = json.load(file) | {"truncation": None, "padding": None}
    tokenizer, options = tokenizers.Tokenizer.from_str(json.dumps(given)), {}
    if hasattr(tokenizer, "compile"):
        tokenizer, options = tokenizer.compile(), {"encode_special_tokens": not markup}
    else:
        tokenizer.encode_special_tokens = not markup
    return lambda text, added=True: tokenizer.encode(text, add_special_tokens=added, **options).ids


def read_pair(prefix, flavour="megatron"):
    """The sequences of a .bin and .idx, by a reader that shares nothing with the package."""
    with open(f"{prefix}.idx", "rb") as index, open(f"{prefix}.bin", "rb") as ids:
        assert index.read(9) == b"MMIDIDX\x00\x00"
        version, code, count = struct.unpack("<QBQ", index.read(17))
        dtype = {"megatron": {8: "<u2", 4: "<i4"}, "fairseq": {8: "<u2", 9: "<u4"}}[flavour][code]
        documents = struct.unpack("<Q", index.read(8))[0] if flavour == "megatron" else 0
        lengths = struct.unpack(f"<{count}i", index.read(4 * count))
        pointers = struct.unpack(f"<{count}q", index.read(8 * count))
        if flavour == "megatron":
            assert struct.unpack(f"<{documents}q", index.read(8 * documents)) == tuple(range(count + 1))
        assert (version, index.read()) == (1, b"")
        data = ids.read()
    assert len(data) == sum(lengths) * np.dtype(dtype).itemsize
    return [np.frombuffer(data, dtype, n, at).tolist() for n, at in zip(lengths, pointers, strict=True)]


def sequences(out):
    return [ids for file in sorted(out.glob("tokens/*.bin")) for ids in read_pair(file.with_suffix(""))]


def steps(tokenizer, **options):
    return {"tokenize": {"tokenizer": tokenizer, **options}}
