"""`info` and `stats` describe columns of clips."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from audio_tools import by_soundfile, encoded, opus, sound
from command_tools import run, run_json

FLAC = encoded(sound(2))
SOUND = [FLAC, FLAC, encoded(sound(1.5, 48000, 2), 48000, "MP3"), encoded(sound(3), format="WAV")]
UNSUPPORTED = opus(sound(0.5, 48000, 9), 48000)
# Only decoding shows what is wrong with the second.
BROKEN = [FLAC[:-9], FLAC[:5000] + bytes(9) + FLAC[5009:]]


@pytest.fixture(params=["bytes", "struct"])
def path(request, tmp_path):
    rows = [*SOUND, UNSUPPORTED, *BROKEN]
    if request.param == "struct":
        (tmp_path / "first.flac").write_bytes(rows[0])
        rows = [{"bytes": file, "path": None} for file in rows]
        rows[0] = {"bytes": None, "path": str(tmp_path / "first.flac")}
    others = [b"\xff\xfb\x90\x00 by chance", *[b"other bytes"] * 7]
    pq.write_table(pa.table({"audio": [*rows, None], "other": others}), tmp_path / "speech.parquet")
    return tmp_path / "speech.parquet"


def test_info_gives_codecs_rates_channels_and_hours(path):
    audio, other = run_json("info", path)["columns"]
    assert "audio" not in other
    assert audio["audio"] == {
        "codecs": {"FLAC": 3, "MP3": 1, "Opus": 1, "WAV": 1},
        "rates": {"16000": 4, "48000": 2},
        "channels": {"1": 4, "2": 1, "9": 1},
        "seconds": 11,
        "hours": 11 / 3600,
        "null_rows": 1,
        "broken_rows": 1,
        "unsupported_rows": 1,
        "bytes": sum(map(len, [*SOUND, UNSUPPORTED, *BROKEN])),
    }
    assert (
        "audio: 0.0031 hours (11.0 seconds); 3 FLAC, 1 MP3, 1 Opus, 1 WAV; 4 at 16000 Hz, 2 at "
        "48000 Hz; 4 mono, 1 stereo, 1 of 9 channels; 1 row that decode_audio cannot read; "
        "1 broken row"
    ) in run("info", path).stdout


def test_stats_decodes_the_clips(path):
    [column] = run_json("stats", path)["columns"]
    samples = np.concatenate([by_soundfile(file).mean(axis=1) for file in SOUND])
    assert (column["dtype"], column["count"]) == ("audio", len(samples))
    found = [column[key] for key in ["mean", "std", "min", "max"]]
    expected = [samples.mean(), samples.std(), samples.min(), samples.max()]
    assert found == pytest.approx(expected, abs=1e-5)
    assert (column["audio"]["broken_rows"], column["audio"]["seconds"]) == (2, 9)
    printed = run("stats", path).stdout
    assert "2 broken rows" in printed and "whole seconds of audio" in printed
