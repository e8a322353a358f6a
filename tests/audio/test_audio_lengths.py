"""Batches are formed from the lengths in clips' headers, with nothing decoded."""

import json
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
from audio_tools import AUDIO, encoded, m4a, opus, rows_of, sound, table_of
from numpy.testing import assert_array_equal

import stridewise as sw

WAVE = AUDIO.decode_audio(16000)
KINDS = [
    ("WAV", 8000),
    ("FLAC", 16000),
    ("MP3", 48000),
    ("OGG", 44100),
    ("M4A", 22050),
    ("OPUS", 24000),
]


@pytest.fixture(scope="module")
def clips():
    def clip(number):
        format, rate = KINDS[number % len(KINDS)]
        wave = sound(
            np.random.default_rng(number).uniform(0.1, 0.6), rate, 1 + number // len(KINDS) % 2
        )
        return {"M4A": m4a, "OPUS": opus}.get(format, partial(encoded, format=format))(wave, rate)

    return table_of([clip(number) for number in range(30)], id=range(30), start=[0.05] * 30)


def ids_of(loader):
    return [batch["id"].tolist() for batch in loader]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("source", "budget"),
    [
        (WAVE, 20000),
        (AUDIO.decode_audio(8000, mono=False, offset="start", duration=0.4), 10000),
        (WAVE.random_crop(7000).pad_to(3000), 20000),
        ((WAVE * 32768).log_mel(style="kaldi").random_mask(0, 5).random_mask(1, 5), 130),
    ],
    ids=["whole", "stretch", "cropped", "features"],
)
def test_batches_are_those_of_rows_that_were_decoded_beforehand(
    clips, tmp_path, source, budget, is_streamed
):
    made = sw.Table({"x": rows_of(source, clips), "id": np.arange(30)})
    table = clips
    if is_streamed:
        pq.write_table(clips, tmp_path / "clips.parquet")
        sw.write_table(made, tmp_path / "made.parquet")
        table, made = (sw.open_table(tmp_path / f"{name}.parquet") for name in ["clips", "made"])
    options = {"max_tokens": budget, "bucket_by": "x", "shuffle": True}
    loader = sw.Loader(table, {"x": sw.Field(source=source), "id": sw.Field()}, **options)
    expected = sw.Loader(made, {"x": sw.Field(), "id": sw.Field()}, **options)
    assert ids_of(loader) == ids_of(expected)
    assert all(batch["x"].shape[0] * batch["x"].shape[1] <= budget for batch in loader)
    if not is_streamed:
        assert len(loader) == len(expected)


def test_measuring_decodes_nothing():
    """Only decoding finds the damage within these clips."""
    file = encoded(sound())
    damaged = file[:5000] + bytes(9) + file[5009:]
    field = sw.Field(source=(WAVE * 2).log_mel().random_mask(0, 9))
    loader = sw.Loader(table_of([damaged] * 6), {"x": field}, max_tokens=200)
    assert len(loader) == 3
    with pytest.raises(sw.FormatError, match="checksum"):
        next(iter(loader))
    lengths = sw.Collator({"n": sw.Field(source=WAVE.len())})(table_of([damaged]))
    assert lengths["n"].tolist() == [16000]


@pytest.mark.parametrize("opened", [sw.read_table, sw.open_table])
def test_the_files_of_a_manifest_are_measured_by_their_headers(clips, tmp_path, opened):
    """The mask would otherwise make the lengths count as random."""
    names = [f"{number}.clip" for number in range(len(clips))]
    for name, file in zip(names, clips["audio"].to_pylist(), strict=True):
        (tmp_path / name).write_bytes(file)
    lines = [json.dumps({"path": name, "id": at}) for at, name in enumerate([*names, "absent"])]
    (tmp_path / "manifest.jsonl").write_text("\n".join(lines))
    wave = sw.col("path").read_bytes(tmp_path).decode_audio(16000).random_mask(0, 9)
    fields = {"x": sw.Field(source=wave, lengths="n"), "id": sw.Field()}
    options = {"max_tokens": 20000, "bucket_by": "x", "bad_rows": "drop"}
    with pytest.warns(UserWarning, match="absent"):
        batches = list(sw.Loader(opened(tmp_path / "manifest.jsonl"), fields, **options))
    found = sorted(pair for batch in batches for pair in zip(batch["id"], batch["n"], strict=True))
    assert found == list(enumerate(map(len, rows_of(WAVE, clips))))
    assert all(batch["x"].size <= 20000 for batch in batches)


def test_a_length_that_only_a_function_knows_is_found_by_decoding(clips):
    halved = WAVE.apply(lambda wave: wave[::2])
    fields = {"x": sw.Field(source=halved, lengths="n"), "id": sw.Field()}
    batches = list(sw.Loader(clips, fields, batch_size=1, bucket_by="x"))
    expected = sorted((len(row) + 1) // 2 for row in rows_of(WAVE, clips))
    assert sorted(batch["n"][0] for batch in batches) == expected


def test_clips_can_be_packed(clips):
    fields = {"x": sw.Field(source=WAVE, packed=True)}
    loader = sw.Loader(clips, fields, pack_to=5000, packing="wrapped", batch_size=4)
    found = np.concatenate([batch["x"].ravel() for batch in loader])
    expected = np.concatenate(rows_of(WAVE, clips))
    assert len(expected) - 5000 < len(found)
    assert_array_equal(found[: len(expected)], expected[: len(found)])


def test_a_mix_can_be_weighted_by_hours():
    long, short = (table_of([encoded(sound(seconds))] * 20) for seconds in [0.4, 0.1])
    mix = sw.Mix({"long": long, "short": short}, weights={"long": 1, "short": 1}, by=WAVE)
    loader = sw.Loader(mix, {"x": sw.Field(source=WAVE, lengths="n")}, batch_size=10, steps=5)
    lengths = np.concatenate([batch["n"] for batch in loader]).tolist()
    assert (lengths.count(6400), lengths.count(1600)) == (10, 40)


def test_a_resumed_run_has_the_same_batches_and_masks(clips):
    def loader():
        fields = {"x": sw.Field(source=WAVE.log_mel().random_mask(0, 9, count=2))}
        return sw.Loader(clips, fields, max_tokens=150, bucket_by="x", shuffle=True)

    stopped, resumed = loader(), loader()
    batches = iter(stopped)
    next(batches), next(batches)
    resumed.load_state_dict(stopped.state_dict())
    for found, expected in zip(resumed, list(loader())[2:], strict=True):
        assert_array_equal(found["x"], expected["x"])
