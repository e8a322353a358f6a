"""Outages: how long a request is retried, and what becomes of what was read ahead."""

import concurrent.futures
import datetime
import email.utils
import io
import os
import signal
import socket
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
from service_tools import FakeS3, clear_environment, first, ids_in, parquet, refusal
from storage_tools import whole

import stridewise as sw

IDS = list(range(4000))
URL = "s3://b/rows/0.parquet"


@pytest.fixture
def s3(monkeypatch, tmp_path):
    clear_environment(monkeypatch, tmp_path)
    objects = {"rows/0.parquet": parquet(IDS, row_group_size=100)}
    with FakeS3(objects | {f"files/{number}": b"x" for number in range(300)}) as server:
        yield server


@pytest.mark.slow
def test_an_open_table_outlasts_the_time_that_is_given_to_a_wrong_address(s3):
    table = sw.open_table(URL, storage_options=s3.options)
    s3.rule = lambda request: "hang up"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reading = pool.submit(ids_in, table)
        try:
            with pytest.raises(ConnectionError, match="check the address"):
                sw.open_table(URL, storage_options=s3.options)
            time.sleep(0.5)
        finally:
            s3.rule = lambda request: None
        assert reading.result() == IDS


def test_a_closed_port_is_a_connection_error(s3):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/a.parquet"
        with pytest.raises(ConnectionRefusedError, match=url):
            sw.open_table(url, storage_options={"retry_seconds": 0.1})


@pytest.mark.parametrize(
    ("limits", "reached"),
    [
        ({"retry_seconds": 0.3}, "retry_seconds"),
        ({"retry_seconds": 0.3, "max_retries": 1000}, "retry_seconds"),
        ({"retry_seconds": 1000, "max_retries": 2}, "try 3,.*max_retries"),
    ],
)
def test_the_first_limit_that_is_reached_ends_the_tries(s3, limits, reached):
    table = sw.open_table(URL, storage_options=s3.options | limits)
    s3.rule = lambda request: 500
    with pytest.raises(OSError, match=f"{URL}.*HTTP 500.*{reached}"):
        table[:1]


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_heeded_and_the_next_try_is_signed_anew(s3, form):
    then = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2.5)
    wait = 1 if form == "seconds" else email.utils.format_datetime(then, usegmt=True)
    s3.rule = first(1, refusal(429, "SlowDown", [("Retry-After", wait)]))
    sw.save("s3://b/a.npy", np.ones(1), storage_options=s3.options)
    refused, served = s3.requests[:2]
    assert refused.headers["x-amz-date"] < served.headers["x-amz-date"]


def test_a_wait_beyond_the_limit_is_not_begun(s3):
    s3.rule = lambda request: refusal(503, "SlowDown", [("Retry-After", 3600)])
    with pytest.raises(OSError, match="wait of 3600 s.*retry_seconds"):
        sw.load("s3://b/a.npy", storage_options=s3.options)
    assert len(s3.requests) == 1


@pytest.mark.parametrize(
    ("step", "fate"),
    [
        ("?uploads", 500),
        ("partNumber=2", refusal(400, "RequestTimeout")),
        ("?uploadId", refusal(200, "InternalError")),
    ],
    ids=["beginning", "part", "joining"],
)
def test_each_step_of_an_upload_is_retried(s3, step, fate):
    s3.rule = first(1, fate, lambda request: step in request.path)
    sw.save("s3://b/a.npy", np.zeros(9 << 20, "int8"), storage_options=s3.options)
    assert sum(step in request.path for request in s3.requests) == 2


def test_a_refusal_in_a_reply_that_began_well_is_raised(s3):
    s3.rule = lambda request: refusal(200, "InvalidPart") if "?uploadId" in request.path else None
    with pytest.raises(OSError, match="InvalidPart"):
        sw.save("s3://b/a.npy", np.zeros(9 << 20, "int8"), storage_options=s3.options)


def test_ctrl_c_ends_a_pause(s3):
    table = sw.open_table(URL, storage_options=s3.options)
    busy = whole(503, b"", [("Retry-After", 299)])
    s3.rule = lambda request: os.kill(os.getpid(), signal.SIGINT) or busy
    with pytest.raises(KeyboardInterrupt):
        table[:1]


def test_a_store_that_is_away_does_not_hold_up_another(s3):
    files = sw.open_files("s3://b/files", storage_options=s3.options)
    s3.reset_counts()
    s3.rule = lambda request: 500
    with concurrent.futures.ThreadPoolExecutor() as pool, FakeS3(s3.objects) as other:
        reading = pool.submit(lambda: len(files[:]))
        try:
            while len(s3.requests) < 64:
                time.sleep(0.01)
            assert ids_in(sw.read_table(URL, storage_options=other.options)) == IDS
        finally:
            s3.rule = lambda request: None
        assert reading.result() == 300


@pytest.mark.parametrize("extension", ["parquet", "arrow"])
@pytest.mark.parametrize(
    "options",
    [
        {"prefetch": 0, "shuffle": True, "shuffle_buffer": 4000},
        {"prefetch": 30, "shuffle": True, "shuffle_buffer": 4000},
    ],
    ids=["fetches", "batches"],
)
@pytest.mark.slow
def test_what_a_loader_gave_up_ahead_of_its_turn_is_read_again(s3, extension, options):
    ids = np.arange(40_000)
    pyarrow.feather.write_feather(pa.table({"id": ids}), arrow := io.BytesIO(), chunksize=1000)
    s3.objects = {"0.parquet": parquet(ids, row_group_size=1000), "0.arrow": arrow.getvalue()}
    table = sw.open_table(f"s3://b/0.{extension}", storage_options=s3.options | {"max_retries": 0})

    def batches():
        loader = sw.Loader(table, {"id": sw.Field()}, batch_size=2000, **options)
        return (batch["id"].tolist() for batch in loader)

    expected = list(batches())
    last = s3.requests[-1]
    has_refused = threading.Event()
    s3.rule = lambda request: (has_refused.set() or 503) if request == last else None
    rest, found = batches(), []
    while not has_refused.wait(0.2 * bool(found)):
        found.append(next(rest))
    time.sleep(0.3)
    s3.rule = lambda request: None
    assert [*found, *rest] == expected


@pytest.mark.parametrize("is_over", [True, False], ids=["over", "lasting"])
def test_an_outage_is_raised_only_if_it_lasts_until_its_batchs_turn(s3, is_over):
    s3.objects["rows/1.parquet"] = parquet(IDS)
    table = sw.open_table("s3://b/rows", storage_options=s3.options | {"max_retries": 0})
    s3.rule = lambda request: 503 if "1.parquet" in request.path else None
    batches = iter(sw.Loader(table, {"id": sw.Field()}, batch_size=4000))
    assert next(batches)["id"].tolist() == IDS
    time.sleep(0.2)
    if is_over:
        s3.rule = lambda request: None
        assert [batch["id"].tolist() for batch in batches] == [IDS]
    else:
        with pytest.raises(OSError, match="1.parquet.*503"):
            next(batches)
