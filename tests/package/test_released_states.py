"""States that release 0.2 saved, with released/stopped.py, leave the rows that they left then."""

import contextlib
import copy
import functools
import itertools
import json
import operator
from collections import Counter
from pathlib import Path

import pytest
from released import stopped
from released.stopped import EPOCH, FIRST, SECOND, contents, loader, other_batches

import stridewise as sw

FOLDER = Path(stopped.__file__).with_name("states-0.2.0")
RECORDED = list(map(json.loads, (FOLDER / "runs.jsonl").read_text().splitlines()))
OTHERS = json.loads((FOLDER / "others.json").read_text())
# The function keeps every other row of each row group, which has five.
MAPPED = [
    row
    for shard in (range(31), range(31, 43), range(43, 90))
    for row in shard
    if (row - shard.start) % 5 % 2 == 0
]
UNWEIGHTED = {"weighted": "mix", "weighted_in_memory": "mix_in_memory"}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    stopped.write_files(files)
    return stopped.sources(files)


def has_begun(run):
    return any(map(any, run["stops"]))


def ends(run):
    """Whether an epoch has each row once."""
    return "steps" not in run["options"] and "weighted" not in run["source"]


def drops(run):
    return run["options"].get("drop_last") or run["options"]["uneven"] == "drop"


def is_in_step(run):
    places = {(state["epoch"], state["position"]) for state in run["states"]}
    return len(places) == 1 and not has_finished_ranks(run)


def has_finished_ranks(run):
    return any(state["epoch"] > EPOCH for state in run["states"])


def has_bookmarks(run):
    return "bookmark" in run["states"][0]


def runs(*conditions):
    chosen = [run for run in RECORDED if has_begun(run) and all(holds(run) for holds in conditions)]
    return pytest.mark.parametrize("run", chosen, ids=name_of)


def name_of(run):
    stops = "-".join(".".join(map(str, counts)) for counts in run["stops"])
    return f"{run['source']}-{run['batching']}-{stops}"


def all_of(run):
    """What `contents` gives for one sweep of each source."""
    first = MAPPED if "mapped" in run["source"] else FIRST
    is_mix = "mix" in run["source"] or "weighted" in run["source"]
    length = None if "packing" in run["options"] else 1
    return [
        [token for row in rows for token in stopped.tokens(row)[:length]]
        for rows in ([first, SECOND] if is_mix else [first])
    ]


def unseen(run):
    return set(itertools.chain(*all_of(run))) - set(run["given"])


def resumed(tables, run, states, world_size=None, reshard=False, **changes):
    world_size = world_size or len(run["states"])
    ranks = [loader(tables, run, rank, world_size, **changes) for rank in range(world_size)]
    for rank in ranks:
        rank.load_state_dict(states, reshard=reshard)
    return ranks


def rests(run, ranks):
    """What each rank gives in the rest of the epoch."""
    return [contents(run, rank) if rank.epoch == EPOCH else [] for rank in ranks]


def advanced(run, ranks):
    """What the next step gives, and the states after it."""
    steps = [itertools.islice(rank, int(rank.epoch == EPOCH)) for rank in ranks]
    given = contents(run, itertools.chain(*steps))
    return given, json.loads(json.dumps([rank.state_dict() for rank in ranks]))


def check_each_once(run, *found):
    counts = Counter(itertools.chain(*found))
    if drops(run):
        assert set(counts) <= unseen(run)
        most_dropped = 4 * run["options"]["batch_size"]
        assert len(counts) > len(unseen(run)) - most_dropped
    elif run["options"]["uneven"] == "repeat":
        # A table fills its last step with the epoch's first batches.
        assert set(counts) >= unseen(run)
        assert counts.total() < len(unseen(run)) + 4 * run["options"]["batch_size"]
        return
    else:
        assert set(counts) == unseen(run)
    assert set(counts.values()) <= {1}


@runs(ends)
def test_the_same_ranks_give_each_unseen_row_once(tables, run):
    check_each_once(run, *rests(run, resumed(tables, run, run["states"])))


def keeps_its_rows(run):
    is_recut = len(run["stops"]) > 1 or ("packing" in run["options"] and run["options"]["shuffle"])
    is_dealt_anew = run["source"] == "table" and is_recut
    return not is_dealt_anew and not drops(run) and run["options"]["uneven"] == "allow"


@runs(ends, keeps_its_rows)
def test_a_rank_needs_only_its_own_state_and_keeps_its_rows(tables, run):
    for rank, state in enumerate(run["states"]):
        own = loader(tables, run, rank, len(run["states"]))
        own.load_state_dict(state)
        (found,) = rests(run, [own])
        order = list if run["source"] == "table" else sorted
        assert order(found) == order(run["rests"][rank])


@runs(
    ends, keeps_its_rows, is_in_step, lambda run: run["source"] != "table" and len(run["rests"]) > 1
)
def test_a_list_whose_ranks_had_begun_different_epochs_loads_on_those_ranks(tables, run):
    first, *others = run["states"]
    states = [first, *(state | {"epoch": EPOCH + 2} for state in others)]
    own = loader(tables, run, 0, len(states))
    own.load_state_dict(states)
    assert sorted(rests(run, [own])[0]) == sorted(run["rests"][0])


@runs(is_in_step, lambda run: run["options"].keys() & {"max_tokens", "pack_to"} == set())
def test_counted_ranks_have_as_many_batches_left(tables, run):
    found = [len(list(rank)) for rank in resumed(tables, run, run["states"])]
    assert found == run["batches"]


@runs(ends, is_in_step, lambda run: len(run["states"]) > 1)
def test_one_state_stands_for_all_ranks(tables, run):
    replays = pytest.warns(UserWarning, match="not rank [12]'s own, so resuming replays")
    with replays if has_bookmarks(run) else contextlib.nullcontext():
        ranks = resumed(tables, run, run["states"][0])
    check_each_once(run, *rests(run, ranks))

    move = functools.partial(resumed, tables, run, run["states"][0], 1, reshard=True)
    if has_bookmarks(run):
        with pytest.raises(ValueError, match="need the list of all"):
            move()
    else:
        check_each_once(run, *rests(run, move()))


@runs(ends)
def test_other_ranks_and_batches_give_each_unseen_row_once(tables, run):
    check_each_once(run, *rests(run, resumed(tables, run, run["states"], 1)))
    # States that name their rank may come in any order.
    states = run["states"][::-1] if has_bookmarks(run) else run["states"]
    ranks = resumed(tables, run, states, 4, True, **other_batches(run))
    check_each_once(run, *rests(run, ranks))


@runs(ends)
def test_later_states_of_the_epoch_load_and_reshard(tables, run):
    first, states = advanced(run, resumed(tables, run, run["states"]))
    assert {state["version"] for state in states} == {3}
    second, states = advanced(run, resumed(tables, run, states))
    third, states = advanced(run, resumed(tables, run, states, 2, True, **other_batches(run)))
    last = rests(run, resumed(tables, run, states, 3, True))
    check_each_once(run, first, second, third, *last)


@runs(ends, is_in_step, has_bookmarks, lambda run: len(run["states"]) > 1 < min(run["batches"]))
def test_a_later_state_loads_on_another_rank(tables, run):
    first, states = advanced(run, resumed(tables, run, run["states"]))
    with pytest.warns(UserWarning, match="resuming replays"):
        ranks = resumed(tables, run, states[0])
    check_each_once(run, first, *rests(run, ranks))


def goes_on(run):
    return not ends(run) and not has_finished_ranks(run)


@runs(goes_on, lambda run: run["source"] != "weighted_mapped")
def test_steps_and_weights_leave_the_unseen_rows_of_their_sweep(tables, run):
    states = [rank.state_dict() for rank in resumed(tables, run, run["states"])]
    # Without steps and weights, the epoch ends with the sweep.
    plain = run | {"source": UNWEIGHTED.get(run["source"], run["source"])}
    (rest,) = resumed(tables, plain, states, 1, True, steps=None)
    check_each_once(run, contents(run, rest))


@runs(goes_on, lambda run: run["batching"] == "steps")
def test_later_passes_give_the_unseen_rows_before_any_other(tables, run):
    (rank,) = resumed(tables, run, run["states"], 1, True)
    assert (rank.epoch, len(rank)) == (EPOCH, 12)
    found = contents(run, itertools.chain.from_iterable(itertools.repeat(rank, 4)))
    for source in map(set, all_of(run)):
        due = sorted(source & unseen(run))
        assert sorted([token for token in found if token in source][: len(due)]) == due


@runs(lambda run: not ends(run), has_finished_ranks)
def test_a_rank_that_has_finished_its_pass_takes_nothing_back(tables, run):
    ranks = resumed(tables, run, run["states"])
    if "steps" not in run["options"]:
        assert [rank.epoch for rank in ranks] == [state["epoch"] for state in run["states"]]
    rests(run, ranks)
    assert [rank.epoch for rank in ranks] == [EPOCH + 1] * len(ranks)
    assert all(contents(run, rank) for rank in ranks)


@pytest.mark.parametrize("run", [run for run in RECORDED if not has_begun(run)], ids=name_of)
def test_the_start_of_an_epoch_is_that_epochs_start(tables, run):
    ranks = resumed(tables, run, run["states"][0])
    if has_bookmarks(run):
        # To find where the pass begins in an unbroken run would take reading those before it.
        first, states = advanced(run, ranks)
        assert len(set(first)) == len(first) == 2 * 2 * 5
        assert {(state["epoch"], state["position"]) for state in states} == {(EPOCH, 1)}
        return
    fresh = [loader(tables, run, rank, 2) for rank in range(2)]
    for rank in fresh:
        rank.set_epoch(EPOCH)
    assert rests(run, ranks) == rests(run, fresh)


def recorded(source, batching):
    """The run that has the most stages."""
    wanted = (run for run in RECORDED if (run["source"], run["batching"]) == (source, batching))
    return max(wanted, key=lambda run: len(run["stops"]))


def test_a_mix_may_gain_a_source(tables):
    run = recorded("mix", "plain")
    added = range(200, 210)
    sources = {"c": stopped.in_memory(added), "a": tables["lazy"], "b": stopped.in_memory(SECOND)}
    ranks = resumed({"mix": sw.Mix(sources)}, run, run["states"])
    first, states = advanced(run, ranks)
    found = itertools.chain(first, *rests(run, resumed({"mix": sw.Mix(sources)}, run, states)))
    assert sorted(found) == sorted(unseen(run) | {10 * row + 1 for row in added})

    with pytest.raises(ValueError, match='with a source "b": keep it in the Mix'):
        resumed({"mix": sw.Mix({"a": tables["lazy"]})}, run, run["states"])


@pytest.mark.parametrize(
    ("source", "batching", "change", "message"),
    [
        ("table", "plain", {"seed": 6}, "seed=5, not 6"),
        ("table", "plain", {"batch_size": 5}, "batch_size=4, not 5: load it with reshard=True"),
        ("table", "plain", {"indices": range(90)}, "indices=null"),
        ("table", "plain", {"group_by": "x"}, "group_by=null"),
        ("table", "wrapped", {"pack_to": 6}, "pack_to=5, not 6"),
        ("lazy", "plain", {"drop_last": True}, "drop_last=false, not true"),
        ("lazy", "plain", {"shuffle_buffer": 21}, "shuffle_buffer=20, not 21"),
        ("mix", "pools", {"bucket_pool": 10}, "bucket_pool=9, not 10"),
    ],
)
def test_other_options_are_refused(tables, source, batching, change, message):
    run = recorded(source, batching)
    with pytest.raises(ValueError, match=message):
        resumed(tables, run, run["states"], **change)


def test_other_rows_are_refused(tables):
    table, lazy = recorded("table", "budget"), recorded("lazy", "plain")
    for run, rows, message in [
        (table, stopped.in_memory(FIRST[1:]), "rows=90, not 89"),
        (table, stopped.in_memory(FIRST[::-1]), 'the values of column "x", or their order'),
        (table, tables["lazy"], "one is lazy, and the other in memory"),
        (lazy, tables["table"], "one is lazy, and the other in memory"),
        (lazy, tables["mapped"], "its files hold other rows"),
        (lazy, tables["mix"], "for a table on its own, not for a Mix"),
    ]:
        with pytest.raises(ValueError, match=message):
            resumed({run["source"]: rows}, run, run["states"])

    ranks = len(table["states"])
    fields = {"x": sw.Field(truncate_to=2)}
    shorter = sw.Loader(tables["table"], fields, rank=0, world_size=ranks, **table["options"])
    with pytest.raises(ValueError, match="saved with lengths="):
        shorter.load_state_dict(table["states"])


def test_floats_that_were_stored_as_float32_are_the_same_rows():
    same, other = (
        sw.Loader({"y": values}, {"y": sw.Field(dtype="float64")}, batch_size=4)
        for values in (stopped.FLOATS, stopped.FLOATS[::-1])
    )
    same.load_state_dict(OTHERS["floats"])
    assert [value for batch in same for value in batch["y"]] == stopped.FLOATS[4:]
    with pytest.raises(ValueError, match='the values of column "y"'):
        other.load_state_dict(OTHERS["floats"])


def labels(folder, classes=None, column="label"):
    return sw.Loader(sw.open_files(folder, classes=classes), {column: sw.Field()}, batch_size=4)


def test_labels_must_number_the_classes_as_they_did(tmp_path):
    stopped.write_files(tmp_path)
    (tmp_path / "emu").mkdir()
    labels(tmp_path).load_state_dict(OTHERS["labels"])

    (tmp_path / "cow").mkdir()
    for classes in (None, ["dog", "cat"]):
        with pytest.raises(ValueError, match=r'give open_files classes=\["cat", "dog"\]'):
            labels(tmp_path, classes).load_state_dict(OTHERS["labels"])
    labels(tmp_path, column="path").load_state_dict(OTHERS["labels"])

    mended = labels(tmp_path, ["cat", "dog"])
    mended.load_state_dict(OTHERS["labels"])
    assert [label for batch in mended for label in batch["label"]] == [0] * 41 + [1] * 45


def test_todays_states_know_the_classes_that_their_labels_number(tmp_path):
    stopped.write_files(tmp_path)
    labelled = labels(tmp_path).state_dict()
    unlabelled = labels(tmp_path, column="path").state_dict()
    (tmp_path / "cow").mkdir()
    with pytest.raises(ValueError, match="saved with other classes"):
        labels(tmp_path).load_state_dict(labelled)
    labels(tmp_path, ["cat", "dog"]).load_state_dict(labelled)
    labels(tmp_path, column="path").load_state_dict(labelled)
    labels(tmp_path).load_state_dict(unlabelled)


def paths_in(value, path=()):
    yield path
    keys = range(len(value)) if isinstance(value, list) else value
    for key in keys if isinstance(value, list | dict) else ():
        yield from paths_in(value[key], (*path, key))


@pytest.mark.parametrize(
    ("source", "batching"),
    [("table", "packed_steps"), ("mix", "pools"), ("mapped", "best_fit"), ("weighted", "wrapped")],
)
@pytest.mark.filterwarnings("ignore:this state is not rank")
def test_a_damaged_state_is_refused_or_goes_on(tables, source, batching):
    run = recorded(source, batching)
    victim = loader(tables, run, 0, len(run["states"]))
    outcomes = Counter()
    for (*parents, key), wrong in itertools.product(
        list(paths_in(run["states"][0]))[1:], [None, 0, 7, 2**53, 2**64 - 1, []]
    ):
        state = copy.deepcopy(run["states"][0])
        functools.reduce(operator.getitem, parents, state)[key] = wrong
        try:
            victim.load_state_dict(state, reshard=True)
            next(iter(victim), None)
            outcomes["goes on"] += 1
        except ValueError:
            outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["goes on"] > 0
