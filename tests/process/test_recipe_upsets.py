"""Kills, forks, interrupts and outages in the middle of a whole recipe: one that fetches through a
cache, inflates, filters, tokenises, and decodes pictures and clips."""

import json
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from recipe_tools import checked_ids, mix_of, recipe_fields, write_corpus

import stridewise as sw

OPTIONS = {"max_tokens": 1024, "bucket_by": "tokens", "bucket_pool": 32, "steps": 40}
OPTIONS |= {"shuffle": True, "shuffle_buffer": 96}


@pytest.fixture
def unbroken(bucket, tmp_path):
    """The ids of a calm pass over the corpus in `tmp_path`, which is also in the bucket."""
    write_corpus(tmp_path, shards=2, shard_rows=100)
    bucket.put_folder("corpus", tmp_path)
    ids = checked_ids(sw.Loader(mix_of(tmp_path), recipe_fields(tmp_path), **OPTIONS))
    assert len(set(ids)) == len(ids) > 200
    return ids


@pytest.fixture
def start(bucket, unbroken, tmp_path):
    """The first lines of a script. Each of its Loaders fills a cache of that name."""
    return f"""
        import itertools, json, os, signal, sys, threading, time
        sys.path.append({str(Path(__file__).parents[1] / "tools")!r})
        import stridewise as sw
        from recipe_tools import checked_ids, mix_of, recipe_fields
        UNBROKEN, fields = {unbroken}, recipe_fields({str(tmp_path)!r})
        def new_loader(cache):
            mix = mix_of("{bucket.url}/corpus", cache=f"{tmp_path}/caches/{{cache}}")
            return sw.Loader(mix, fields, **{OPTIONS})
    """


def test_a_job_that_is_killed_again_and_again_gives_the_same_rows(start, unbroken):
    script = """
        loader = new_loader("shared")
        if sys.argv[1:]:
            loader.load_state_dict(json.loads(sys.argv[1]))
        for batch in loader:
            print(json.dumps([checked_ids([batch]), loader.state_dict()]), flush=True)
    """
    found, state = [], []
    for batches in [1, 3, 2, 7, 11, None]:
        command = [sys.executable, "-c", textwrap.dedent(start + script), *state]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
            for count, line in enumerate(job.stdout, 1):
                ids, saved = json.loads(line)
                found, state = found + ids, [json.dumps(saved)]
                if count == batches:
                    job.kill()
                    break
    assert (job.returncode, found) == (0, unbroken)


def test_children_that_are_forked_at_any_moment_give_the_same_rows(start, run_python):
    script = """
        def consume():
            for cache in itertools.takewhile(lambda _: not is_over, itertools.count()):
                assert checked_ids(new_loader(cache)) == UNBROKEN
        is_over, thread = False, threading.Thread(target=consume)
        thread.start()
        for pause in range(8):
            time.sleep(pause / 200)
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(checked_ids(new_loader(pause)) != UNBROKEN)
            print(os.wait()[1])
        is_over = True
    """
    assert run_python(start + script).split() == ["0"] * 8


def test_a_pass_that_is_interrupted_again_and_again_gives_the_same_rows(start, run_python):
    script = """
        def interrupt(*_):
            if armed:
                armed.clear()
                raise KeyboardInterrupt
        loader, found, armed = new_loader("own"), [], []
        batches, count = iter(loader), len(loader)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
        while len(found) < count:
            try:
                armed.append(True)
                # One call both takes a batch and keeps it, so no signal can come in between.
                found.extend(itertools.islice(batches, 1))
                armed.clear()
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(checked_ids(found) == UNBROKEN)
    """
    assert run_python(start + script) == "True"


@pytest.mark.parametrize("seconds", [1, pytest.param(60, marks=pytest.mark.large)])
@pytest.mark.usefixtures("unbroken")
def test_an_epoch_outlasts_an_outage(bucket, relay, tmp_path, seconds):
    def end_outage():
        relay.rule = lambda request: None
        relay.release()

    mix = mix_of(f"{bucket.url}/corpus", storage_options=relay.options)
    # Several sweeps, so that not everything has been read ahead.
    fields, options = recipe_fields(tmp_path), OPTIONS | {"steps": 300}
    batches = iter(sw.Loader(mix, fields, **options))
    found = checked_ids([next(batches)])
    relay.be_flaky([503, "hang up", "stall", 500])
    began = time.monotonic()
    threading.Timer(seconds, end_outage).start()
    found += checked_ids(batches)
    assert time.monotonic() - began >= seconds, "the epoch must have needed the store"
    assert found == checked_ids(sw.Loader(mix_of(tmp_path), fields, **options))
