from itertools import combinations

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.bfcl.dataset import Dataset
from protocol.bfcl.relatives import draw_related_split, families_of, ties
from protocol.bfcl.rows import Row
from protocol.bfcl.sources import basic_rows
from protocol.bfcl.splits import SplitRule, draw_split, request_key, stored_files
from protocol.bfcl.task import Task
from protocol.errors import UsageError
from protocol.hashing import digest
from protocol.models.chat import user

ROWS = basic_rows()
PARTS = ("train", "validation", "test")


def made_up(number, request=None, group="", category="a"):
    return Row(Task(f"r{number}", category, (user(request or f"request {number}"),), ()), (), group=group)


def shared_between_parts(dataset, keys):
    by_part = [{key for row in dataset.rows(part) for key in keys(row)} for part in PARTS]
    return {key for one, other in combinations(by_part, 2) for key in one & other}


def test_the_stored_files_equal_a_fresh_draw():
    for path, document in stored_files().items():
        assert orjson.loads(path.read_bytes()) == document, path


def test_the_published_split_is_that_of_mas_promptbench():
    dataset = Dataset(split=SplitRule("published"))
    ids = [[row.id for row in dataset.rows(part)] for part in PARTS]
    assert digest(ids) == "716057a0f4c95a07ab03a760b9a40d6d6e6099ea501a8933063b1fdbf888f2d4"


@pytest.mark.parametrize("rule", [SplitRule(), SplitRule(train=150, validation=50, test=100)])
def test_the_default_dataset_keeps_its_identity(rule):
    assert Dataset(split=rule).identity == {
        "name": "bfcl",
        "source": "package",
        "split": {"kind": "default", "seed": 0, "train": 150, "validation": 50, "test": 100},
        "hash": "0f79c4aafd4df538d5b9e5b79306f6373af254491f9db9390f464d1f420e7577",
    }


@pytest.mark.parametrize(
    ("kind", "test_rows", "leaks"), [("default", 100, 0), ("large", 769, 0), ("published", 100, 6)]
)
def test_only_the_published_split_leaks_test_requests(kind, test_rows, leaks):
    dataset = Dataset(split=SplitRule(kind))
    searched = {request_key(row) for row in dataset.rows("train") + dataset.rows("validation")}
    assert [dataset.size(part) for part in PARTS] == [150, 50, test_rows]
    assert sum(request_key(row) in searched for row in dataset.rows("test")) == leaks
    assert bool(shared_between_parts(dataset, lambda row: [request_key(row)])) == bool(leaks)


@settings(max_examples=20)
@given(st.integers(0, 2**63), st.integers(1, 300), st.integers(1, 100), st.integers(1, 200))
def test_any_basic_split_has_its_sizes_and_shares_no_request(seed, train, validation, test):
    split = draw_split(ROWS, SplitRule("default", seed, train, validation, test))
    assert [len(set(split[part])) for part in PARTS] == [train, validation, test]
    for one, other in combinations([{request_key(ROWS[id_]) for id_ in split[part]} for part in PARTS], 2):
        assert not one & other
    assert abs(sum(id_.startswith("simple") for id_ in split["test"]) - 0.4 * test) < 1


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.integers(0, 400), st.sampled_from(["", "", "", "g1", "g2"]), st.sampled_from("ab"))),
    st.integers(0, 9),
    st.sampled_from(["default", "large"]),
)
def test_related_rows_never_part_whatever_the_order_of_the_rows(specs, seed, kind):
    rows = [made_up(n, f"Ask {request}!", group, category) for n, (request, group, category) in enumerate(specs)]
    rows += [made_up(f"lone{n}") for n in range(3)]
    split = draw_related_split(rows, SplitRule(kind, seed))
    part_of = {id_: part for part, ids in split.items() for id_ in ids}
    assert all(split.values()) and len(part_of) == sum(map(len, split.values()))
    for one, other in combinations([row for row in rows if row.id in part_of], 2):
        assert part_of[one.id] == part_of[other.id] or not ties(one) & ties(other)
    assert draw_related_split(rows[::-1], SplitRule(kind, seed)) == split


def test_a_family_holds_relatives_of_relatives():
    rows = [made_up(0, "Hi there"), made_up(1, "other", "g"), made_up(2), made_up(3, "hi, THERE!", "g")]
    assert [sorted(row.id for row in family) for family in families_of(rows)] == [["r0", "r1", "r3"], ["r2"]]


@pytest.mark.parametrize(
    ("rows", "asked", "sizes"),
    [
        (3, {}, [1, 1, 1]),
        (60, {}, [30, 10, 20]),
        (300, {}, [150, 50, 100]),
        (900, {}, [150, 50, 100]),
        (900, {"kind": "large"}, [150, 50, 700]),
        (60, {"test": 40}, [15, 5, 40]),
        (60, {"train": 5, "validation": 50, "test": 5}, [5, 50, 5]),
    ],
)
def test_sizes_adapt_to_the_dataset(rows, asked, sizes):
    split = draw_related_split(map(made_up, range(rows)), SplitRule(**asked))
    assert [len(split[part]) for part in PARTS] == sizes


def test_fewer_train_rows_leave_the_test_rows_alone():
    rows = [made_up(number) for number in range(500)]
    assert draw_related_split(rows, SplitRule(train=20))["test"] == draw_related_split(rows, SplitRule())["test"]


@pytest.mark.parametrize("name", ["bfcl_live", "bfcl_multi_turn", "bfcl+bfcl_irrelevance"])
def test_a_mix_keeps_relatives_together_under_one_contract(name):
    dataset = Dataset(name)
    assert [dataset.size(part) for part in PARTS] == [150, 50, 100]
    assert not shared_between_parts(dataset, ties)
    assert {row.task.may_abstain for part in PARTS for row in dataset.rows(part)} == {True}


def test_variants_are_related(panel):
    assert panel("live_simple")["live_simple_2-2-0"].group == panel("live_simple")["live_simple_3-2-1"].group != ""
    base, other = panel("multi_turn_base"), panel("multi_turn_miss_param")
    assert base["multi_turn_base_7"].group == other["multi_turn_miss_param_7"].group != base["multi_turn_base_8"].group


def test_the_order_and_spelling_of_a_list_do_not_matter():
    one, other = Dataset("sql+simple"), Dataset("SIMPLE_python, sql")
    assert one.label == other.label == "simple_python+sql"
    assert one.identity == other.identity
    assert not one.may_abstain


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Dataset("bfcl_life"), "unknown dataset 'bfcl_life'; known: bfcl, bfcl_live.*multi_turn_base"),
        (lambda: Dataset("sql+"), "unknown dataset ''"),
        (lambda: Dataset("rows.jsonl"), "there is no file rows.jsonl"),
        (lambda: Dataset("sql", "hub"), "holds the bfcl dataset only"),
        (lambda: Dataset("sql", split=SplitRule("published")), "published split is of the bfcl dataset"),
        (lambda: Dataset("sql", split=SplitRule(train=150)).size("train"), "100 rows .* too few for train_size=150"),
        (lambda: Dataset(split=SplitRule(train=900)).size("train"), "train_size and validation_size ask for 950"),
        (lambda: SplitRule(test=0), "test_size must be a whole number"),
        (lambda: SplitRule("tiny"), "known: default, large, published"),
        (lambda: draw_related_split([made_up(n, group="g") for n in range(9)], SplitRule()), "3 unrelated rows"),
    ],
)
def test_bad_choices_name_their_cause(build, message):
    with pytest.raises(UsageError, match=message):
        build()
