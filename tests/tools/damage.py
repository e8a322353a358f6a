"""Reads damaged copies of files under a memory cap, and counts the outcomes.

Usage: damage.py corpus|images|audio SCRATCH_FOLDER COPIES_OF_EACH_FILE [SEED]

Anything but values or a FormatError ends it, with the copy left in the scratch folder.
"""

import faulthandler
import json
import random
import resource
import shutil
import sys
import warnings
from pathlib import Path

import psutil
from audio_tools import ogg_pages, one_of_every_kind, with_checksums
from image_tools import lossless_files, lossy_files, photograph

import stridewise as sw

CORPUS = Path(__file__).parents[1] / "corpus"
MEMORY_BYTES = 1 << 30
SECONDS_A_FILE = 30
WORDS = [b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\xfe\xff\xff\xff\x07"]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        if not data:
            break
        # Headers and footers hold most of the claims.
        edge = rng.randrange(min(len(data), 400))
        at = rng.choice([rng.randrange(len(data)), rng.randrange(len(data)), edge, -1 - edge])
        at %= len(data)
        match rng.randrange(12):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randrange(1, 64)]
            case 2 | 3 | 4:
                word = rng.choice(WORDS)
                data[at : at + len(word)] = word
            case 5 | 6 | 7:
                data[at] = rng.randrange(256)
            case _:
                data[at] ^= 1 << rng.randrange(8)
    return data


def read_bundle(path, _rng):
    for tensor in sw.load(path).values():
        tensor.digest()


def read_table(path, rng):
    tables = sw.scan_table(path, batch_bytes=256) if rng.random() < 0.3 else [sw.read_table(path)]
    for table in tables:
        for name in table.tensor_names:
            for row in table[name]:
                if row is not None:
                    row.digest()


def read_image(path, rng):
    def read(**options):
        image = sw.col("path").decode_image(mode, **options).center_crop((64, 64)).resize((9, 9))
        sw.Collator({"image": sw.Field(source=image)})({"path": [str(path)]})

    mode = rng.choice(["RGB", "RGBA", "L", "unchanged"])
    try:
        read()
    except MemoryError:
        # A few bytes can rightly hold a huge plain image, but then the header must say so.
        read(max_pixels=MEMORY_BYTES // 32)
        raise


def read_clip(path, rng):
    # Otherwise the checksums would keep all damage from the decoders.
    if path.read_bytes().startswith(b"OggS") and rng.random() < 0.7:
        path.write_bytes(with_checksums(ogg_pages(path.read_bytes())))
    options = {"mono": rng.random() < 0.5, "offset": rng.choice([None, None, 0.3])}
    source = sw.col("path").decode_audio(rng.choice([16000, 22050]), **options)
    try:
        sw.Collator({"clip": sw.Field(source=source)})({"path": [str(path)]})
    except ValueError as error:
        # A changed byte can name another codec.
        if "which stridewise does not decode" not in str(error):
            raise


def corpus_files(scratch):
    """The name, the bytes and the reader of each file."""
    for case in json.loads((CORPUS / "manifest.json").read_text()):
        source = CORPUS / case["file"]
        if "refuse" in case or source.is_dir():
            continue
        if source.suffix == ".json":
            shutil.copytree(
                source.parent, scratch, dirs_exist_ok=True, copy_function=shutil.copyfile
            )
        read = read_table if case["kind"] == "table" else read_bundle
        yield case["file"], source.read_bytes(), read


def image_files(_scratch):
    photo = photograph(size=(35, 26))
    for name, data in (lossy_files(photo) | lossless_files(photo)).items():
        yield name, data, read_image


def audio_files(_scratch):
    for name, data in one_of_every_kind(0.5).items():
        yield name, data, read_clip


def main(kind, scratch, copies, seed=0):
    # A stream that is cut between two batches is a sound one, as far as any reader can tell.
    warnings.filterwarnings("ignore", ".*the stream stops without its end marker")
    cap = psutil.Process().memory_info().vms + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))
    sw.set_num_threads(2)
    outcomes = {"values": 0, "refused": 0}
    kinds = {"corpus": corpus_files, "images": image_files, "audio": audio_files}
    for name, data, read in kinds[kind](scratch):
        copy = Path(scratch, Path(name).name)
        rng = random.Random(f"{seed} {name}")
        for _ in range(int(copies)):
            copy.unlink(missing_ok=True)
            copy.write_bytes(damaged(data, rng))
            faulthandler.dump_traceback_later(SECONDS_A_FILE, exit=True)
            try:
                read(copy, rng)
                outcomes["values"] += 1
            except sw.FormatError as error:
                assert str(scratch) in str(error), error
                outcomes["refused"] += 1
        copy.unlink()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
