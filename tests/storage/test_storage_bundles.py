"""npy, npz and safetensors at URLs, which also shows how the store reads, retries and writes."""

import errno
import io
import json
import os
import signal
import time

import fsspec
import numpy as np
import pytest
import safetensors.numpy

import stridewise as sw

MIB = 2**20
TENSORS = {f"t{n}": np.random.default_rng(n).random((n + 1, 20_000), "float32") for n in range(4)}
GRID = np.arange(50_000, dtype="int32").reshape(-1, 10)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(save=np.savez):
    save(file := io.BytesIO(), **TENSORS)
    return file.getvalue()


def assert_holds(bundle, expected):
    assert sorted(bundle) == sorted(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(np.asarray(bundle[name]), values)


FILES = {
    "a.npy": (npy(GRID), {"array": GRID}),
    "a.npz": (npz(), TENSORS),
    "packed.npz": (npz(np.savez_compressed), TENSORS),
    "a.safetensors": (safetensors.numpy.save(TENSORS), TENSORS),
}


@pytest.mark.parametrize("name", FILES)
def test_files_come_whole_through_refused_and_cut_replies(bucket, relay, name):
    data, expected = FILES[name]
    relay.be_flaky()
    assert_holds(sw.load(bucket.put(name, data), storage_options=relay.options), expected)


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_only_the_tensor_that_is_used_is_fetched(bucket, relay, name):
    bundle = sw.load(bucket.put(name, FILES[name][0]), storage_options=relay.options)
    assert relay.sent < TENSORS["t0"].nbytes
    relay.reset_counts()
    np.testing.assert_array_equal(bundle["t2"].numpy(), TENSORS["t2"])
    assert len(relay.requests) == 1 and relay.sent < 1.01 * TENSORS["t2"].nbytes


def test_a_sharded_checkpoint_is_written_and_read_as_a_folder(bucket):
    sw.save(f"{bucket.url}/run 1/model.safetensors.index.json", TENSORS)
    (shard,) = set(
        json.loads(bucket.get("run 1/model.safetensors.index.json"))["weight_map"].values()
    )
    assert_holds(safetensors.numpy.load(bucket.get(f"run 1/{shard}")), TENSORS)
    assert_holds(sw.load(f"{bucket.url}/run 1"), TENSORS)
    bucket.remove(f"run 1/{shard}")
    with pytest.raises(sw.FormatError, match="missing shard"):
        sw.load(f"{bucket.url}/run 1/")


@pytest.mark.parametrize("key", ["a b+c.npy", "100%25 %.npy", "größe/数据.npy", "a#b?[1]*~&=.npy"])
def test_a_key_is_taken_letter_for_letter(bucket, key):
    sw.save(f"{bucket.url}/{key}", GRID)
    assert bucket.keys() == [key]
    np.testing.assert_array_equal(np.load(io.BytesIO(bucket.get(key))), GRID)
    assert_holds(sw.load(f"{bucket.url}/{key}"), {"array": GRID})


@pytest.mark.parametrize("name", ["big.npy", "big.npz"])
def test_a_large_file_goes_in_parts_and_comes_back_through_faults(bucket, relay, name):
    values = np.random.default_rng(0).integers(0, 2**62, 17 * MIB // 8)
    relay.be_flaky(["cut", None, 503, None, "hang up", None, None])
    sw.save(f"{bucket.url}/{name}", values, storage_options=relay.options)
    assert len({r.path for r in relay.requests if "partNumber" in r.path}) == 3
    stored = np.load(io.BytesIO(bucket.get(name)))
    assert np.array_equal(stored["array"] if name.endswith("z") else stored, values)
    back = sw.load(f"{bucket.url}/{name}", storage_options=relay.options)["array"]
    assert np.array_equal(back.numpy(), values)


def test_an_upload_is_done_though_the_reply_that_says_so_is_lost(bucket, relay):
    fates = iter(["cut"])
    relay.rule = lambda r: (
        next(fates, None) if r.method == "POST" and "uploadId" in r.path else None
    )
    sw.save(f"{bucket.url}/a.npy", np.ones(9 * MIB, "int8"), storage_options=relay.options)
    assert np.load(io.BytesIO(bucket.get("a.npy"))).sum() == 9 * MIB


def test_a_failed_upload_leaves_the_old_file_and_no_parts(bucket, relay):
    url = bucket.put("a.npy", b"old")
    relay.rule = lambda request: 403 if "partNumber=2" in request.path else None
    with pytest.raises(PermissionError, match=url):
        sw.save(url, np.zeros(17 * MIB, "int8"), storage_options=relay.options)
    assert (bucket.get("a.npy"), bucket.unfinished_uploads()) == (b"old", [])


def test_what_cannot_be_retried_raises_the_fitting_error(bucket, relay):
    url = bucket.put("a.npy", npy(GRID))
    for missing in [f"{bucket.url}/b.npy", "s3://no-such-bucket/a.npy"]:
        with pytest.raises(FileNotFoundError, match=missing):
            sw.load(missing)
    for options in [{"key": "made-up-id", "secret": "hunter2"}, {"anon": True}]:
        for use in [sw.load, lambda url, **more: sw.save(url, GRID, **more)]:
            with pytest.raises(PermissionError, match=url) as raised:
                use(url, storage_options=options)
            assert "hunter2" not in str(raised.value) and "made-up" not in str(raised.value)
    for fate, kind in [(503, OSError), ("hang up", ConnectionError)]:
        relay.reset_counts()
        relay.rule = lambda request, fate=fate: fate
        with pytest.raises(kind, match=url):
            sw.load(url, storage_options={**relay.options, "max_retries": 1})
        assert len(relay.requests) == 2


def test_a_file_that_is_replaced_after_opening_is_not_mixed_with_the_new_one(bucket):
    bundle = sw.load(bucket.put("a.npy", npy(GRID)))
    url = bucket.put("a.npy", npy(GRID + 1))
    with pytest.raises(OSError, match=f"{url}.*changed since") as raised:
        bundle["array"]
    assert raised.value.errno == errno.ESTALE


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("s3://data/a.npy", {"colour": "red"}, "unknown storage option .colour"),
        ("a.npy", {"colour": "red"}, "unknown storage option .colour"),
        ("s3://data/a.npy", {"endpoint_url": "127.0.0.1:9"}, "endpoint must be a URL"),
        ("s3://data/a.npy", {"key": "a\n", "secret": "hunter2"}, "line break"),
        ("s3://data/a.npy", {"anon": "perhaps"}, "perhaps"),
        ("s3://data/a.npy", {"max_retries": -1}, "max_retries"),
        ("s3://id:hunter2@data/a.npy", {}, "takes no password"),
        ("s3://data/a//b.npy", {}, "empty"),
        ("s3:///a.npy", {}, "name of a bucket"),
    ],
)
def test_bad_options_and_urls_are_explained(s3_server, url, options, words):
    with pytest.raises(ValueError, match=words) as raised:
        sw.load(url, storage_options=options)
    assert "hunter2" not in str(raised.value)


def test_a_presigned_url_is_read_and_its_signature_is_never_shown(bucket):
    bucket.put("a b+c.npy", npy(GRID))
    target = {"Bucket": bucket.name, "Key": "a b+c.npy"}
    url = bucket.client.generate_presigned_url("get_object", target)
    bundle = sw.load(url)
    assert_holds(bundle, {"array": GRID})
    bucket.remove("a b+c.npy")
    with pytest.raises(FileNotFoundError, match=bucket.name) as raised:
        bundle["array"]
    assert "Signature" in url and "Signature" not in repr(bundle) + str(raised.value)


@pytest.mark.parametrize("has_etags", [True, False], ids=["ETags", "no ETags"])
@pytest.mark.parametrize("has_ranges", [True, False], ids=["ranges", "no ranges"])
def test_any_web_server_will_do(web, has_ranges, has_etags):
    web.has_ranges, web.has_etags = has_ranges, has_etags
    (web.folder / "a b.npz").write_bytes(npz())
    web.be_flaky([None, "cut", None, 503, None])
    assert_holds(sw.load(f"{web.url}/a%20b.npz?v=1"), TENSORS)
    assert {request.path for request in web.requests} == {"/a%20b.npz?v=1"}
    assert web.sent < 2 * len(npz())


def test_a_change_is_seen_on_a_server_without_etags(web):
    web.has_etags = False
    (web.folder / "a.npy").write_bytes(npy(GRID))
    bundle = sw.load(f"{web.url}/a.npy")
    os.utime(web.folder / "a.npy", (0, 0))
    with pytest.raises(OSError, match="changed since"):
        bundle["array"]


def test_the_web_is_read_only_and_keeps_a_password_secret(web):
    with pytest.raises(OSError, match="read only"):
        sw.save(f"{web.url}/a.npy", GRID)
    with pytest.raises(FileNotFoundError, match=f"{web.url}/a.npy: ") as raised:
        sw.load(web.url.replace("//", "//me:hunter2@") + "/a.npy?token=hunter2")
    assert "hunter2" not in str(raised.value)


def test_replies_that_stall_are_asked_for_again(web):
    values = np.arange(9 * MIB // 4, dtype="int32")
    (web.folder / "a.npy").write_bytes(npy(values))
    bundle = sw.load(f"{web.url}/a.npy", storage_options={"read_timeout": "1s"})
    fates = iter(["stall", "stall midway"])
    web.rule = lambda request: next(fates, None)
    assert np.array_equal(bundle["array"].numpy(), values)


def test_ctrl_c_ends_a_stalled_fetch(web):
    (web.folder / "a.npy").write_bytes(npy(GRID))
    bundle = sw.load(f"{web.url}/a.npy")
    web.reset_counts()
    web.rule = lambda request: os.kill(os.getpid(), signal.SIGINT) or "stall"
    with pytest.raises(KeyboardInterrupt):
        bundle["array"]
    assert len(web.requests) == 1
    web.rule = lambda request: None
    assert_holds(bundle, {"array": GRID})


def test_a_forked_child_reads_what_its_parent_opened(bucket, run_python):
    script = f"""
        import os, sys
        bundle = sw.load({bucket.put("a.npy", npy(GRID))!r})
        is_child = os.fork() == 0
        print(bundle["array"].numpy().sum(), flush=True)
        sys.exit(0 if is_child else os.wait()[1])
    """
    assert run_python(script).split() == [str(GRID.sum())] * 2


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    yield system
    system.store.clear()
    system.pseudo_dirs[:] = [""]


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.safetensors.index.json"])
def test_other_schemes_go_through_fsspec(memory, name):
    sw.save(f"memory://run/{name}", TENSORS)
    assert not any(".tmp" in path for path in memory.find("/"))
    assert_holds(sw.load(f"memory://run/{name}"), TENSORS)
    assert_holds(sw.load(f"/run/{name}" if name == "a.npz" else "run", filesystem=memory), TENSORS)


def test_fsspec_reports_missing_and_replaced_files(memory):
    with pytest.raises(FileNotFoundError, match="memory://a.npy"):
        sw.load("memory://a.npy")
    memory.pipe("a.npy", npy(GRID))
    bundle = sw.load("memory://a.npy")
    memory.pipe("a.npy", npy(GRID + 1))
    with pytest.raises(OSError, match="changed since"):
        bundle["array"]
    with pytest.raises(ValueError, match="nonsense"):
        sw.load("nonsense://a.npy")
    with pytest.raises(TypeError, match="fsspec or pyarrow"):
        sw.load("a.npy", filesystem="memory")


def test_fsspec_is_retried_and_its_errors_lose_their_secrets(memory):
    faults = [ConnectionResetError()]

    class Moody(type(memory)):
        def cat_file(self, path, **options):
            if faults:
                raise faults.pop()
            return super().cat_file(path, **options)

    memory.pipe("a.npy", npy(GRID))
    bundle = sw.load("a.npy", filesystem=Moody(token="hunter2"))
    for fault, kind in [(PermissionError, PermissionError), (RuntimeError, OSError)]:
        faults.append(fault("hunter2 may not have https://host/a?sig=abc"))
        with pytest.raises(kind, match="a.npy.*may not have https://host/a") as raised:
            bundle["array"]
        assert "hunter2" not in str(raised.value) and "abc" not in str(raised.value)


def test_ctrl_c_does_not_wait_for_fsspec(memory):
    class Stalling(type(memory)):
        def cat_file(self, path, **options):
            os.kill(os.getpid(), signal.SIGINT)
            while not is_over:
                time.sleep(0.01)
            return super().cat_file(path, **options)

    memory.pipe("a.npy", npy(GRID))
    is_over = False
    with pytest.raises(KeyboardInterrupt):
        sw.load("a.npy", filesystem=Stalling(skip_instance_cache=True))
    is_over = True
