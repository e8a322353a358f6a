"""stridewise.torch.DataLoader in a plain loop, Lightning, accelerate and Trainer, on two ranks."""

import json
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
EPOCHS, ROWS = 3, 48
FRAMEWORKS = ["plain", "lightning", "accelerate", "trainer"]
ELASTIC = ["lightning elastic", "accelerate elastic", "trainer elastic"]
ELASTIC += ["accelerate pasted", "trainer pasted"]
CASES = [f"{name} {source}" for name in FRAMEWORKS for source in ("table", "lazy", "packed")]
CASES += ["lightning stopped", "lightning validating", "fabric", "accelerate skipping"]
CASES += ["trainer prepared", "trainer before 5.17", "trainer collator", "our trainer", *ELASTIC]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where framework_cases.py has run, with nothing but loopback to talk to."""
    folder = tmp_path_factory.mktemp("frameworks")
    command = [
        TESTS / "with-local-ray",
        sys.executable,
        TESTS / "frameworks/framework_cases.py",
        folder,
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-6000:]
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in (0, 1)]


@pytest.fixture(scope="module")
def alone(folder):
    return json.loads((folder / "alone.json").read_text())


def epochs_of(ranks, case):
    """The rows of each epoch: those of one rank, and then the other's."""
    epochs = [[] for _ in range(EPOCHS)]
    for rank in ranks:
        batches = rank[case]["unbroken"]["batches"]
        for number, batch in enumerate(batches):
            epochs[number * EPOCHS // len(batches)].extend(batch)
    return epochs


@pytest.mark.parametrize("case", CASES)
def test_each_epoch_has_every_row_once_in_a_new_order(ranks, case):
    epochs = epochs_of(ranks, case)
    assert [sorted(rows) for rows in epochs] == [list(range(ROWS))] * EPOCHS
    assert len({tuple(rows) for rows in epochs}) == EPOCHS


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(ranks, case):
    for rank in ranks:
        unbroken = rank[case]["unbroken"]
        assert len(rank[case]["resumed"]) == 2
        for steps_done, resumed in rank[case]["resumed"].items():
            assert resumed["batches"] == unbroken["batches"][int(steps_done) :]
            assert resumed["weights"] == unbroken["weights"]


@pytest.mark.parametrize("case", CASES)
def test_only_a_resumed_stream_without_each_ranks_state_warns(ranks, case):
    assert [rank[case]["unbroken"]["warnings"] for rank in ranks] == [[], []]
    within_an_epoch, _ = ranks[1][case]["resumed"].values()
    assert within_an_epoch["warnings"] == (["replays"] if case.endswith("packed") else [])


@pytest.mark.parametrize("case", ELASTIC)
def test_one_rank_finishes_what_two_began(ranks, alone, case):
    seen = [batch for rank in ranks for batch in rank[case]["unbroken"]["batches"][4:6]]
    batches = alone[case]["batches"]
    assert (len(batches), alone[case]["warnings"]) == (6, [])
    assert sorted(chain(*seen, *batches[:2])) == sorted(chain(*batches[2:])) == list(range(ROWS))


@pytest.mark.parametrize(
    ("name", "case", "done"),
    [
        ("our trainer", "our trainer", 8),
        ("our trainer with steps", "trainer elastic", 6),
        ("lightning table", "lightning table", 8),
        ("lightning table at an end", "lightning table", 6),
    ],
)
def test_one_rank_goes_on_with_the_very_batches_of_two(ranks, alone, name, case, done):
    steps = zip(*(rank[case]["unbroken"]["batches"][done:] for rank in ranks), strict=True)
    assert (alone[name]["batches"], alone[name]["warnings"]) == ([*chain(*steps)], [])


def test_another_number_of_ranks_is_refused_where_rows_would_be_lost(alone):
    assert "reshard=True" in alone["lightning packed"]["error"]
    assert "saved at epoch 1.333, but Trainer resumes at 0.6667" in alone["trainer table"]["error"]
    assert "keep the product of the ranks" in alone["another global batch"]["error"]


def test_lightnings_limit_never_repeats_or_loses_rows(ranks):
    for number, rank in enumerate(ranks):
        assert "give the DataLoader steps=2" in rank["limited"]["error"]
        for case in ("limited shuffle", "limited steps"):
            unbroken, resumed = rank[case]["runs"]
            assert (len(unbroken), resumed) == (6, unbroken[2:])
        batches = [[*range(start, start + 4)] for start in range(4 * number, ROWS, 8)]
        assert rank["limited steps"]["runs"][0] == batches


@pytest.mark.parametrize("case", ["early", "torch collator", "loader of one rank"])
def test_a_loader_older_than_the_group_and_torchs_own_divide_the_rows(ranks, case):
    assert sorted(chain(*ranks[0][case]["batches"], *ranks[1][case]["batches"])) == [*range(ROWS)]


@pytest.mark.parametrize("case", ["checkpoint lazy", "checkpoint elastic"])
def test_it_resumes_from_a_distributed_checkpoint(ranks, case):
    for rank in ranks:
        assert rank[case]["unbroken"]
        assert (rank[case]["resumed"], rank[case]["warnings"]) == (rank[case]["unbroken"], [])


def test_a_packed_stream_replays_to_resume_from_a_distributed_checkpoint(ranks):
    for rank in ranks:
        case = rank["checkpoint packed"]
        assert (case["resumed"], case["warnings"]) == (case["unbroken"], ["replays"])


def test_a_rank_that_may_not_be_the_data_rank_is_refused(ranks):
    for rank in ranks:
        assert "give both rank and world_size" in rank["half a share"]["error"]
        assert "process_index // 2" in rank["tensor parallelism"]["error"]


def test_accelerate_applies_the_gradients_left_over_at_the_end_of_an_epoch(ranks):
    whole_epoch = [False, False, False, True, False, True]
    after_skipping_one = [False, False, False, True, True]
    for rank in ranks:
        assert rank["accumulation"]["applied"] == whole_epoch + after_skipping_one
        assert not rank["accumulation"]["is_still_in_a_pass"]


def test_a_pass_that_skipped_steps_advances_the_epoch(ranks):
    assert ranks[0]["epochs after skipping"]["places"] == [[1, 0], [2, 0]]


def test_a_length_taken_before_prepare_is_refused_only_with_a_scheduler(ranks):
    for rank in ranks:
        assert rank["length before prepare"]["lengths"] == [6, 6]
        assert "prepare the loader first" in rank["early schedule"]["error"]
        assert rank["schedule"]["rates"] == [12, 10, 8, 6, 4, 2]


def test_evaluation_gathers_each_row_once(ranks):
    for rank in ranks:
        for case, (count, numbers, names) in rank["gathering"]["gathered"].items():
            assert sorted(numbers) == list(range(count)), case
            assert names == [str(number) for number in numbers], case


def rows_of(evaluation):
    return list(range(3 if evaluation.startswith("too few") else 11))


def test_every_way_of_batching_is_gathered_exactly(ranks):
    for rank in ranks:
        for case, (tensors, objects) in rank["accelerate evaluating"]["gathered"].items():
            assert (sorted(tensors), objects) == (rows_of(case), tensors), case
        assert "leave out uneven" in rank["gathering uneven counts"]["error"]


def test_trainer_predicts_each_row_once_and_weighs_its_loss_by_rows(ranks):
    for rank in ranks:
        assert rank["trainer evaluating"]["loss"] == pytest.approx(5)
        for case, (predictions, loss) in rank["trainer evaluating"]["results"].items():
            assert sorted(predictions) == rows_of(case), case
            # A loss is the mean over a batch's first axis, which there counts packs.
            if case != "packs":
                assert loss == pytest.approx(sum(predictions) / len(predictions)), case


def test_lightning_validates_each_row_once_in_equal_counts_of_batches(ranks):
    first, second = (rank["lightning evaluating"]["seen"] for rank in ranks)
    for case, batches in first.items():
        assert sorted(chain(*batches, *second[case])) == rows_of(case), case
        assert len(batches) == len(second[case]), case


@pytest.mark.parametrize("setting", ["seed", "batch_size", "lanes", "sources"])
def test_ranks_that_would_divide_different_orders_all_raise(ranks, setting):
    for rank in ranks:
        assert re.search(f"differ in [a-z_, ]*{setting},", rank[f"other {setting}"]["error"])


def test_lightnings_tensor_parallel_ranks_need_their_data_rank(ranks):
    for rank in ranks:
        assert "must get the same batches" in rank["lightning mesh"]["error"]
        assert list(chain(*rank["lightning mesh with ranks"]["batches"])) == list(range(ROWS))
