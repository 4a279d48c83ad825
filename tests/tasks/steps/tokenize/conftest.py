import pytest
from corpora import write_jsonl
from inline import curate
from reports import Warnings
from vocabularies import byte_level, save, sequences, steps

from shardwise.tasks.records.texts import find_fields
from shardwise.tasks.steps.tokenize.counts import TokenCounts
from shardwise.tasks.steps.tokenize.documents import documents_of
from shardwise.tasks.steps.tokenize.encoder import Encoder
from shardwise.tasks.steps.tokenize.spec import BYTE_LEVEL
from shardwise.tasks.steps.tokenize.step import Tokenize


@pytest.fixture(scope="session")
def chat_vocabulary():
    return byte_level(["<s>", "<|im_start|>", "<|im_end|>", "<image>"], before=["<s>"])


class Tokenizing:
    """Tokenizes records, and spells their ids again with « and » around each special token."""

    def __init__(self, folder, vocabulary):
        self.folder, self._vocabulary = folder, vocabulary
        unspelled = {letter: byte for byte, letter in BYTE_LEVEL.items()}
        self._bytes = {
            id: token.translate(unspelled).encode("latin-1")
            for token, id in vocabulary["model"]["vocab"].items()
        } | {token["id"]: f"«{token['content']}»".encode() for token in vocabulary["added_tokens"]}

    def tokenizer(self, template):
        return save(
            self.folder / "tokenizer", self._vocabulary, eos_token="<|im_end|>", chat_template=template
        )

    def spell(self, ids):
        return b"".join(self._bytes[id] for id in ids).decode()

    def one(self, record, template, **options):
        """The record's tokens, and the counts that are not zero."""
        encoder = Encoder(Tokenize(tokenizer=self.tokenizer(template), **options).spec)
        documents = documents_of([record], find_fields("", [record], ()), (), tabular=False)
        counts = TokenCounts()
        text = self.spell(id for ids, _ in encoder.encode(documents, counts) for id in ids)
        return text, {name: count for name, count in vars(counts).items() if count}

    def run(self, records, template, pool=None, settings=None, **options):
        """A whole run: the tokens of each record, the manifest's entry, and the step's warnings."""
        source, out = write_jsonl(self.folder / "in.jsonl", records), self.folder / "out"
        chosen, warnings = steps(self.tokenizer(template), **options), Warnings()
        manifest = curate(source, out, pool, warnings, steps=chosen, **settings or {})
        own = [text for text in warnings if text.startswith("tokenize")]
        return [self.spell(ids) for ids in sequences(out)], manifest.tokenizer, own


@pytest.fixture
def tokenizing(tmp_path, chat_vocabulary):
    return Tokenizing(tmp_path, chat_vocabulary)
