import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from corpora import write_jsonl
from inline import curate
from vocabularies import byte_level, from_hub, save, sequences, steps, whole_text

SPECIAL = ["<s>", "</s>", "<turn>"]
TEMPLATE = """{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}
{% for message in messages %}
    {% if message.role == 'narrator' %}{{ raise_exception('no such role') }}{% endif %}
<turn>{{ message.role }} {% generation %}{{ message.content }}{% endgeneration %}
{% endfor %}"""


def chat(*turns, **more):
    return {"messages": [{"role": role, "content": content} for role, content in turns], **more}


def tokenize(folder, records, **settings):
    tokenizer = save(folder, byte_level(SPECIAL, before=["<s>"]), bos_token="<s>", **settings)
    manifest = curate(write_jsonl(folder / "in.jsonl", records), folder / "out", steps=steps(tokenizer))
    markup = whole_text(tokenizer, markup=True)
    return sequences(folder / "out"), lambda text: markup(text, added=False), manifest.tokenizer


def test_without_a_template_a_chat_gets_the_plain_form(tmp_path):
    call = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"name": "f", "arguments": {"b": 1, "a": 2}}],
    }
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:AAAA"}}]
    records = [
        chat(("user", "Hi"), ("assistant", "Hello"), system="Be brief."),
        {"messages": [{"from": "human", "value": parts}, call], "tools": [{"name": "f"}]},
        {"messages": ["No", "roles"]},
    ]
    found, encode, _ = tokenize(tmp_path, records)
    assert found == [
        encode("<s>system: Be brief.\n\nuser: Hi\n\nassistant: Hello</s>"),
        encode(
            '<s>tools: [{"name":"f"}]\n\nuser: Look\n\n'
            'assistant: [{"name":"f","arguments":{"b":1,"a":2}}]</s>'
        ),
        encode("<s>No\nroles</s>"),
    ]


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_the_null_keys_that_a_table_adds_are_left_out_and_those_of_json_stay(tmp_path, format):
    def calling(**arguments):
        call = {"role": "assistant", "tool_calls": [{"arguments": arguments}]}
        return {"messages": [call], "tools": [dict.fromkeys(arguments, "int")]}

    pq.write_table(pa.Table.from_pylist([calling(a=1), calling(b=2)]), tmp_path / "in.parquet")
    inputs = [tmp_path / "in.parquet", write_jsonl(tmp_path / "in.jsonl", [calling(c=None)])]
    tokenizer = save(tmp_path, byte_level())
    curate(inputs, tmp_path / "out", steps=steps(tokenizer), output_format=format)
    texts = [
        'tools: [{"a":"int"}]\n\nassistant: [{"arguments":{"a":1}}]</s>',
        'tools: [{"b":"int"}]\n\nassistant: [{"arguments":{"b":2}}]</s>',
        'tools: [{"c":"int"}]\n\nassistant: [{"arguments":{"c":null}}]</s>',
    ]
    found, expected = sequences(tmp_path / "out"), list(map(whole_text(tokenizer, markup=True), texts))
    assert found == expected


def test_a_template_is_used_and_a_chat_that_it_refuses_is_counted(tmp_path):
    records = [
        {"messages": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
        chat(("user", "é"), tools='[{"name": "é<"}]'),
        chat(("narrator", "Once")),
    ]
    found, encode, entry = tokenize(tmp_path, records, chat_template=TEMPLATE)
    assert found == [
        encode("<s><turn>user Hi<turn>assistant Hello</s>"),
        encode('<s>[{"name": "é<"}]<turn>user é</s>'),
        encode("<s>narrator: Once</s>"),
    ]
    assert (entry.chat_template, entry.refused_chats) == (True, 1)


def test_special_tokens_that_a_message_spells_stay_text(tmp_path):
    (ids,), encode, entry = tokenize(tmp_path, [chat(("user", "a<turn>b </s>"))], chat_template=TEMPLATE)
    assert [id for id in ids if id in entry.special_ids] == encode("<s><turn></s>")
    assert len(ids) > len(encode("<s><turn>user ab </s>")) + 4


def test_a_template_that_ends_turns_with_eos_gets_no_second_one(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}</s>\n{% endfor %}")
    found, encode, _ = tokenize(tmp_path, [chat(("user", "Hi"), ("assistant", "Hello"))])
    assert found == [encode("Hi</s>\nHello</s>")]


def test_a_template_cannot_reach_into_python(tmp_path):
    template = "{{ messages.__class__.__name__.upper() }}"
    found, encode, entry = tokenize(tmp_path, [chat(("user", "Hi"))], chat_template=template)
    assert (found, entry.refused_chats) == ([encode("<s>user: Hi</s>")], 1)


@pytest.mark.skipif(not tokenizers.__version__.startswith("0."), reason="transformers needs tokenizers 0.x")
def test_a_published_template_gives_the_ids_of_transformers(tmp_path):
    from_hub(name := "HuggingFaceTB/SmolLM2-135M-Instruct")
    reference = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
    record = chat(("user", "What is 2 + 2?"), ("assistant", "It is 4."))
    curate(write_jsonl(tmp_path / "in.jsonl", [record]), tmp_path / "out", steps=steps(name))
    *ids, line_break = reference.apply_chat_template(record["messages"], return_dict=False)
    assert (sequences(tmp_path / "out"), reference.decode(line_break)) == ([ids], "\n")
