"""Tar shards and token files, written as other programs write them."""

import io
import itertools
import struct
import tarfile

import numpy as np

MEGATRON_CODES = ["uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16"]
LLM_C_KINDS = {"uint16": (20240520, 1), "uint32": (20240801, 7)}


def tar_of(members, **options):
    """An archive of (name, bytes) pairs, or of TarInfos that have no data."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", **options) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def npy_of(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def noise_of(number, size):
    return np.random.default_rng(number).bytes(size)


def numbered_tar(numbers, size):
    """A sample for each number: that as `cls`, and `size` bytes of noise as `bin`."""
    pairs = ([(f"{n:06}.bin", noise_of(n, size)), (f"{n:06}.cls", b"%d" % n)] for n in numbers)
    return tar_of(member for pair in pairs for member in pair)


def megatron_of(documents, dtype="uint16", modes=False):
    """The `.idx` and the `.bin` of documents that are lists of sequences."""
    sequences = [np.asarray(sequence, dtype) for document in documents for sequence in document]
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    starts = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    bounds = np.cumsum([0, *map(len, documents)], dtype="<i8")
    code = MEGATRON_CODES.index(dtype) + 1
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(bounds))
    index = header + lengths.tobytes() + starts.tobytes() + bounds.tobytes()
    return index + bytes(len(lengths) * modes), b"".join(s.tobytes() for s in sequences)


def write_megatron(prefix, documents, **options):
    index, data = megatron_of(documents, **options)
    prefix.with_name(prefix.name + ".idx").write_bytes(index)
    prefix.with_name(prefix.name + ".bin").write_bytes(data)
    return prefix


def read_megatron(prefix):
    """Each document's tokens, found as Megatron finds them."""
    index = prefix.with_name(prefix.name + ".idx").read_bytes()
    data = prefix.with_name(prefix.name + ".bin").read_bytes()
    _, code, count, bound_count = struct.unpack_from("<QBQQ", index, 9)
    lengths = np.frombuffer(index, "<i4", count, 34)
    starts = np.frombuffer(index, "<i8", count, 34 + 4 * count)
    bounds = np.frombuffer(index, "<i8", bound_count, 34 + 12 * count)
    dtype = MEGATRON_CODES[code - 1]
    sequences = [np.frombuffer(data, dtype, n, at) for n, at in zip(lengths, starts, strict=True)]
    return [
        [token for sequence in sequences[first:end] for token in sequence.tolist()]
        for first, end in itertools.pairwise(bounds)
    ]


def llm_c_of(tokens):
    header = np.zeros(256, "<i4")
    header[:3] = *LLM_C_KINDS[tokens.dtype.name], len(tokens)
    return header.tobytes() + tokens.tobytes()
