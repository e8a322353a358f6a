"""The thread pool as users meet it: several callers, DataLoader workers, and affinity."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise as sw

WORKERS = """
    import os, numpy as np, torch, stridewise as sw

    def threads():
        return len(os.listdir("/proc/self/task"))

    def count_threads(_):
        before = threads()
        sw.convert(np.zeros((1024, 1024), "float32").T)
        return threads() - before + 1, sw.get_num_threads()

    def ask_for_three(_):
        sw.set_num_threads(3)

    def in_worker(**options):
        loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=count_threads, **options)
        return next(iter(loader))

    if __name__ == "__main__":
        default = sw.get_num_threads()
        print(*in_worker(multiprocessing_context="fork"))
        print(*in_worker(multiprocessing_context="spawn"))
        print(*in_worker(multiprocessing_context="fork", worker_init_fn=ask_for_three))
        assert sw.get_num_threads() == default
        sw.set_num_threads(4)
        print(*in_worker(multiprocessing_context="fork"))
"""


def output_of(script, folder, **settings):
    (folder / "script.py").write_text(textwrap.dedent(script))
    inherited = {k: v for k, v in os.environ.items() if k != "STRIDEWISE_NUM_THREADS"}
    command = [sys.executable, folder / "script.py"]
    return subprocess.check_output(command, text=True, env=inherited | settings).splitlines()


@pytest.mark.slow
def test_a_dataloader_worker_uses_one_thread_unless_told(tmp_path):
    assert output_of(WORKERS, tmp_path) == ["1 1", "1 1", "3 3", "4 4"]


@pytest.mark.parametrize(("affinity", "avoided"), [("0", 0), ("1", 1)])
def test_workers_avoid_their_callers_core_unless_affinity_is_off(affinity, avoided, tmp_path):
    script = """
        import os, numpy as np, stridewise as sw
        before = set(os.listdir("/proc/self/task"))
        sw.convert(np.zeros((1024, 1024), "float32").T)
        (worker,) = set(os.listdir("/proc/self/task")) - before
        print(len(os.sched_getaffinity(0) - os.sched_getaffinity(int(worker))))
    """
    found = output_of(script, tmp_path, STRIDEWISE_AFFINITY=affinity, STRIDEWISE_NUM_THREADS="2")
    assert found == [str(avoided if len(os.sched_getaffinity(0)) > 1 else 0)]


def test_the_default_thread_count_is_within_a_containers_cpu_quota():
    # A private mount shows the process a quota of one core, for both versions of cgroups.
    script = """
        mount -t tmpfs none /sys/fs/cgroup
        for group in $(cut -d: -f3 /proc/self/cgroup); do
            mkdir -p /sys/fs/cgroup$group /sys/fs/cgroup/cpu$group
            echo cpu > /sys/fs/cgroup$group/cgroup.controllers
            echo 100000 100000 > /sys/fs/cgroup$group/cpu.max
            echo 100000 > /sys/fs/cgroup/cpu$group/cpu.cfs_quota_us
            echo 100000 > /sys/fs/cgroup/cpu$group/cpu.cfs_period_us
        done
        env -u STRIDEWISE_NUM_THREADS "$0" -c 'import stridewise as s; print(s.get_num_threads())'
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, sys.executable]
    assert subprocess.check_output(command, text=True) == "1\n"


def test_the_ranks_on_a_machine_divide_its_cores_unless_a_count_is_given(tmp_path):
    def count(script="", **settings):
        script = f"import os, stridewise as sw; {script}print(sw.get_num_threads())"
        return int(*output_of(script, tmp_path, **settings))

    cores = count(LOCAL_WORLD_SIZE="1")
    assert count(LOCAL_WORLD_SIZE="2") == max(cores // 2, 1)
    assert count(LOCAL_WORLD_SIZE="4096") == 1
    assert count(LOCAL_WORLD_SIZE="0") == count(LOCAL_WORLD_SIZE="") == cores
    assert count(LOCAL_WORLD_SIZE="2", STRIDEWISE_NUM_THREADS="6") == 6
    assert count("sw.set_num_threads(6); ", LOCAL_WORLD_SIZE="2") == 6


def test_callers_on_many_threads_each_get_their_own_result():
    def transposes(seed):
        x = np.random.default_rng(seed).integers(0, 99, (500 + seed, 600), "int32")
        return all(np.array_equal(sw.convert(x.T), x.T) for _ in range(10))

    before = sw.get_num_threads()
    sw.set_num_threads(8)
    try:
        with ThreadPoolExecutor(5) as callers:
            assert all(callers.map(transposes, range(10)))
    finally:
        sw.set_num_threads(before)
