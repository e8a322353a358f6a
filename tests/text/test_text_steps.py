"""`tokenize` and `chat` in Loaders, pickles and states, and on bad input."""

import json
import pickle
import shutil
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from text_tools import (
    CALL,
    CONVERSATIONS,
    RESULT,
    WEATHER,
    call_of,
    ids_of,
    real_texts,
    rows_of,
    said,
    small_tokenizer,
    trl_templates,
    write_lines,
)

import stridewise as sw

TEXTS = [text[start : start + 90] for text in real_texts() for start in range(0, 900, 90)]
GOOD = CONVERSATIONS["one turn"][0]
WRAPPED = {"pack_to": 64, "packing": "wrapped", "batch_size": 4}


def chat(column="messages", template="smollm2", **options):
    template = trl_templates().get(template, template)
    column = sw.col(column) if isinstance(column, str) else column
    return column.chat(small_tokenizer(), template=template, **options)


def their_chat(messages, template="smollm2", **options):
    template = trl_templates().get(template, template)
    encoded = small_tokenizer().apply_chat_template(messages, chat_template=template, **options)
    return encoded["input_ids"]


def documents(batches):
    """The sequences in packs, without the padding."""
    for batch in batches:
        ids, segments = batch["ids"], batch["segments"]
        for row, numbers in zip(ids, segments, strict=True):
            yield from (row[numbers == n].tolist() for n in range(1, numbers.max() + 1))


def packed(ids):
    return {"ids": sw.Field(source=ids, packed=True, segments="segments", pad_value=0)}


@pytest.fixture
def corpus(tmp_path):
    table = pa.table({"text": TEXTS, "score": np.arange(len(TEXTS)) % 3})
    pq.write_table(table, tmp_path / "corpus.parquet", row_group_size=50)
    return sw.open_table(tmp_path / "corpus.parquet")


@pytest.mark.parametrize("prefetch", [0, 4])
def test_wrapped_packs_of_a_filtered_stream_hold_the_ids_in_order(corpus, prefetch, threads):
    ids = sw.concat_list([sw.col("text").tokenize(small_tokenizer()), 1000])
    good = corpus.filter(sw.col("score") > 0)
    loader = sw.Loader(good, packed(ids), prefetch=prefetch, **WRAPPED)
    kept = [text for number, text in enumerate(TEXTS) if number % 3]
    expected = [token for row in small_tokenizer()(kept)["input_ids"] for token in [*row, 1000]]
    assert [token for row in documents(loader) for token in row] == expected


def test_a_shuffled_stream_of_text_resumes_with_the_same_batches(corpus):
    fields = packed(sw.col("text").tokenize(small_tokenizer()))

    def make():
        return sw.Loader(corpus, fields, shuffle=True, shuffle_buffer=300, **WRAPPED)

    first, second = make(), make()
    seen = list(documents(islice(iter(first), 70)))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert seen + list(documents(second)) == list(documents(make()))


def test_four_ranks_share_five_parsed_files_so_that_each_line_comes_once(tmp_path):
    for file in range(5):
        write_lines(tmp_path / f"{file}.jsonl", range(40 * file, 40 * (file + 1)))
    lines = sw.open_files(tmp_path).map(lambda f: {"id": list(map(int, f["bytes"][0].split()))})
    options = {"batch_size": 10, "steps": 5, "shuffle": True, "world_size": 4}
    ranks = [sw.Loader(lines, {"id": sw.Field()}, rank=rank, **options) for rank in range(4)]
    assert sorted(n for rank in ranks for batch in rank for n in batch["id"]) == list(range(200))


def test_a_state_is_refused_by_another_tokenizer_or_template(corpus, tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "same")
    other = tokenizers.Tokenizer.from_file(str(tmp_path / "same/tokenizer.json"))
    other.add_tokens(["statement"])

    def of_text(tokenizer):
        return sw.Loader(corpus, packed(sw.col("text").tokenize(tokenizer)), **WRAPPED)

    def of_chats(template):
        return sw.Loader({"messages": [GOOD] * 50}, packed(chat(template=template)), **WRAPPED)

    for make, saved, same, different in [
        (of_text, small_tokenizer(), tmp_path / "same", other),
        (of_chats, "smollm2", "smollm2", "llama3"),
    ]:
        loader = make(saved)
        next(iter(loader))
        make(same).load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match="tokeni[sz]er"):
            make(different).load_state_dict(loader.state_dict())


def test_a_pickled_expression_carries_its_tokenizer_once(tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "model")
    ids = sw.col("messages").chat(tmp_path / "model", template=trl_templates()["smollm2"])
    words = sw.col("text").tokenize(tmp_path / "model")
    stored = pickle.dumps([ids.where(ids.assistant_mask(), -100), words])
    shutil.rmtree(tmp_path / "model")
    labels, loaded = pickle.loads(stored)
    assert loaded.equals(words) and stored.count(b"pre_tokenizer") == 1
    assert rows_of(loaded, {"text": TEXTS[:5]}) == small_tokenizer()(TEXTS[:5])["input_ids"]
    (row,) = rows_of(labels, {"messages": [GOOD]})
    assert small_tokenizer().decode([n for n in row if n != -100]) == "spoken one<|im_end|>\n"


def test_each_text_of_a_list_is_tokenised_and_a_null_stays_null():
    ids = sw.col("texts").tokenize(small_tokenizer())
    table = sw.Table(pa.table({"texts": [TEXTS[:3], None]})).with_columns(ids=ids)
    expected = small_tokenizer()(TEXTS[:3])["input_ids"]
    assert pa.table(table)["ids"].to_pylist() == [expected, None]


def test_the_keys_that_arrow_gives_every_message_are_not_rendered():
    other = said("assistant", "", tool_calls=[call_of("clock", zone="UTC")])
    chats = [[said("user", "Hello"), CALL, RESULT], [said("user", "Hello"), other], GOOD]
    ids = chat(template="qwen2_5", tools=[WEATHER])
    expected = [their_chat(messages, "qwen2_5", tools=[WEATHER]) for messages in chats]
    assert rows_of(ids, {"messages": chats}) == expected


def test_a_prompt_and_its_completion_join_into_one_conversation():
    other = said("assistant", "", tool_calls=[call_of("clock", zone="UTC")])
    rows = {"prompt": [GOOD[:1], [*GOOD, GOOD[0]]], "completion": [[CALL], [other]]}
    joined = sw.concat_list(["prompt", "completion"])
    expected = [their_chat(a + b, "qwen2_5") for a, b in zip(*rows.values(), strict=True)]
    assert rows_of(chat(joined, "qwen2_5"), rows) == expected
    stored = sw.Table(pa.table(rows)).with_columns(messages=joined)
    assert rows_of(chat(template="qwen2_5"), stored) == expected


def test_the_generation_prompt_is_added_and_is_not_the_assistants():
    messages = [*GOOD, said("user", "hidden two")]
    ids = chat(add_generation_prompt=True)
    (row,) = rows_of(ids, {"messages": [messages]})
    assert row == their_chat(messages, add_generation_prompt=True)
    (mask,) = rows_of(ids.assistant_mask(), {"messages": [messages]})
    assert small_tokenizer().decode(np.array(row)[mask]) == "spoken one<|im_end|>\n"


@pytest.mark.parametrize(
    "bad, template, words",
    [
        ([said("user", "Hello")], "smollm2", "nothing to train on"),
        ([said("user", "Hello")], "smollm2_training", "nothing to train on"),
        ([], "smollm2", "no messages"),
        ([said("user", "One"), *GOOD], "gemma", "roles must alternate"),
    ],
)
def test_a_bad_conversation_names_its_line_or_is_left_out(bad, template, words, tmp_path):
    rows = [{"messages": messages} for messages in [GOOD, GOOD, bad, GOOD]]
    chats = sw.open_table(write_lines(tmp_path / "chats.jsonl", rows))
    ids = chat(template=template)
    fields = packed(ids.where(ids.assistant_mask(), -100))
    with pytest.raises(sw.FormatError, match=f"chats.jsonl.*line 3.*{words}"):
        list(sw.Loader(chats, fields, pack_to=512, batch_size=1))
    loader = sw.Loader(chats, fields, pack_to=512, batch_size=1, bad_rows="drop")
    with pytest.warns(match=words):
        assert len(list(documents(loader))) == 3


@pytest.mark.parametrize(
    "template",
    ["{{ messages | wordwrap }}", "{{ messages[0].content.zfill(3) }}", "{% for %}"],
)
def test_a_template_that_cannot_be_run_is_refused_when_the_expression_is_made(template):
    with pytest.raises(ValueError, match="apply"):
        chat(template=template)


def test_a_tokenizer_that_cannot_be_run_is_refused_when_the_expression_is_made():
    with_dropout = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, [], dropout=0.1))
    for tokenizer in with_dropout, str.split:
        with pytest.raises((TypeError, ValueError), match="apply"):
            ids_of(["a"], tokenizer)


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
    ],
)
def test_a_template_without_end_is_stopped(template):
    with pytest.raises((ValueError, sw.FormatError), match="steps|recursion"):
        rows_of(chat(template=template), {"messages": [GOOD]})


@pytest.mark.parametrize(
    "code",
    [
        "value",
        "value | tojson",
        "value | tojson(indent=2)",
        "value | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))",
        "value.texts | join('|')",
        "value.numbers | join('|')",
        "value.texts[0].strip() ~ value.texts[0].split() ~ value.texts[1].splitlines()",
        "'' ~ value.numbers[1] ~ value.flags[0] ~ value.flags[2] ~ value.flags",
        "(value.numbers[3] if true else 0) ~ value['numbers'] | first ~ '~' ~ 2 * 3 ~ nothing",
        "[not value.flags[1] ~ '', -value.numbers[0] ~ 'a'.upper() ~ (value.numbers[1]) ~ 7 % 4]",
        "value.numbers[1] * 2 ~ -value.numbers[1] ~ 1 / 10 ** 5 ~ value.numbers[3] // -1.0",
        "-value.numbers[3] ~ value.numbers[1] % 1 ~ value.numbers is defined",
        "[{'a': {'b': value.numbers[1]}}] | join(',', 'a.b') ~ value.numbers[1:] | join(',')",
        "[value.numbers, value.numbers[2:]] | join(d=';', attribute=1)",
        "[value.numbers[1]] ~ {'a': {'b': value.numbers[1]}} ~ [value.numbers[3]][0] ~ (1e16,)",
        "{'a': value.numbers[1]}.a ~ '0.00001' | float ~ 'ab' | length / 10 ** 5 ~ 'a' 'b'",
        "1e-05 ~ 1.5E+16 ~ 2 * -0.00001 ~ 1 is not none ~ (2 - 1) ~ {'in': 1e-5}.in",
        "1e-5~(1e-5)if 'a' ~ 1e-5 in ['a1e-05'] else 0 }}{% set x = 1e-5 ~ 'a'%}{{ x",
        "value.numbers[1] | upper ~ 1e16|safe ~ [1e-5] | replace('1', '2') ~ nothing | lower",
        "value.numbers | map('upper') | join ~ 'a b' | replace(' ', value.numbers[1])",
        "value.texts[2].title() + value.texts[2].upper() + value.texts[2][1:4]",
    ],
)
def test_values_are_written_as_python_writes_them(code):
    value = {
        "texts": [" \x1ca 'b'\t", 'é"\\\n\u2028東😀\x7f\x00', "it's <ß> & more"],
        "numbers": [1, 1e-5, 2.0, 1e16, -0.5, 10**18],
        "flags": [True, False, None],
        "empty": [{}, []],
    }
    messages = [said("user", "", value=value)]
    template = f"{{% set value = messages[0].value %}}{{{{ {code} }}}}"
    (found,) = rows_of(chat(template=template), {"messages": [json.dumps(messages)]})
    decode = small_tokenizer().decode
    assert decode(found) == decode(their_chat(messages, template))


@pytest.mark.slow
def test_a_child_that_is_forked_while_chats_are_rendered_renders_them_too(run_python):
    script = """
        import os, signal, tokenizers

        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?"))
        fields = {"x": sw.Field(source=sw.col("chat").chat(words, template="{{ 'a' }}"))}
        table = sw.Table({"chat": ['[{"role": "user", "content": ""}]'] * 4096})
        batches = iter(sw.Loader(table, fields, batch_size=4096, steps=10**6))
        for _ in range(400):
            next(batches)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(sw.Collator(fields)(table[:1])["x"].tolist() != [[1]])
            assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script)


def test_sharegpts_messages_need_a_template_that_reads_them():
    table, tokenizer = {"chat": [[{"from": "human", "value": "Hi"}]]}, small_tokenizer()
    usual = "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    with pytest.raises(ValueError, match="ShareGPT"):
        rows_of(sw.col("chat").chat(tokenizer, template=usual), table)
    own = usual.replace(".role", "['from']").replace("content", "value")
    (ids,) = rows_of(sw.col("chat").chat(tokenizer, template=own), table)
    assert tokenizer.decode(ids) == "human: Hi"
