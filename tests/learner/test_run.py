"""Running to a goal through the learner."""

import asyncio
import logging
import threading
from collections import Counter
from itertools import count

import numpy as np
import pytest

from sparseharmonic import ActiveLearner, knn_graph
from sparseharmonic.labeling import Annotation, count_rows, dispatch

y = np.arange(600) % 4
X = 3.5 * np.eye(4)[y] + np.random.default_rng(0).normal(size=(600, 4))
CLASSES = ["atm_support", "card_arrival", "top_up", "refund"]


@pytest.fixture(scope="module")
def graph():
    return knn_graph(X)


@pytest.fixture
def learner(graph):
    return ActiveLearner(graph)


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr(dispatch, "INITIAL_BACKOFF_SECONDS", 0)


class Oracle:
    def __init__(self, labels=y):
        self.labels, self.requested = labels, []

    def __call__(self, rows):
        self.requested += rows.tolist()
        return self.labels[rows]


def get_counts(learner):
    return count_rows(learner._job.state)


def test_outcome_agrees_with_measure(learner, caplog):
    ask = Oracle()
    with caplog.at_level(logging.INFO, "sparseharmonic"):
        outcome = learner.run(ask, 0.1)
    assert outcome.met
    assert (learner.predict() != y).mean() <= outcome.high == learner.measure().high <= 0.1
    assert outcome.asked == len(ask.requested) < 400
    assert "checks so far" in caplog.text
    assert learner.certify(0.1).all()
    learner.sample(3)
    assert learner.run(ask, 0.1) == outcome._replace(asked=0)


def test_separate_check_function_gets_a_new_sample(learner):
    def model(rows):
        return y[rows] // 2

    def person(rows):
        return y[rows]

    assert "against model's answers" in learner.run(model, 0.2).claim
    outcome = learner.run(model, 0.2, check=person)
    assert not outcome.met
    assert "asked again were wrong" in outcome.claim
    assert "against person's answers" in outcome.claim
    assert (learner.predict() != y).mean() <= outcome.high


@pytest.mark.parametrize(
    ("error_type", "concurrency"), [(KeyboardInterrupt, 1), (ValueError, 1), (ValueError, 4)]
)
def test_exception_loses_no_reply(learner, error_type, concurrency):
    calls, replied = count(1), []

    def ask(rows):
        for row in rows:
            if next(calls) % 37 == 0:
                raise error_type
            replied.append(row)
            yield y[row]

    for _ in range(4):
        with pytest.raises(error_type):
            learner.run(ask, 0.02, concurrency=concurrency)
        assert get_counts(learner).labeled + get_counts(learner).checked == len(replied)
    assert learner.run(Oracle(), 0.1).met


def test_invalid_reply_raises_and_keeps_the_others(learner):
    with pytest.raises(ValueError, match="integers or strings"):
        learner.run(lambda rows: [0.5, *y[rows[1:]]])
    for reply, message in (([0], "but got 1"), ("cat", "expected a list"), (None, "expected a list")):
        with pytest.raises(ValueError, match=message):
            learner.run(lambda rows, reply=reply: reply)
    assert get_counts(learner).labeled == 9


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "max_error": 10,
        "budget": -1,
        "check": y,
        "level": 95,
        "batch_size": 0,
        "concurrency": 1.5,
        "max_retries": -1,
        "classes": "abc",
    }.items(),
)
def test_invalid_option_is_rejected(learner, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        learner.run(Oracle(), **{name: value})


def test_small_budget_still_gives_a_claim(learner):
    ask = Oracle(np.where(np.arange(600) % 50, y, None))
    outcome = learner.run(ask, 0.01, budget=90)
    assert (outcome.met, outcome.asked, len(ask.requested)) == (False, 90, 90)
    assert "the budget is spent" in outcome.claim
    assert (learner.predict() != y).mean() <= outcome.high < 0.5


@pytest.mark.parametrize("is_generator", [False, True])
@pytest.mark.parametrize("in_running_loop", [False, True])
def test_async_function_gives_the_same_outcome(graph, is_generator, in_running_loop):
    async def _return_labels(rows):
        await asyncio.sleep(0)
        return y[rows]

    async def _yield_labels(rows):
        for label in await _return_labels(rows):
            yield label

    def run():
        return ActiveLearner(graph).run(_yield_labels if is_generator else _return_labels, 0.2)

    async def run_in_loop():
        return run()

    outcome = asyncio.run(run_in_loop()) if in_running_loop else run()
    assert outcome == ActiveLearner(graph).run(lambda rows: iter(y[rows]) if is_generator else y[rows], 0.2)


def test_concurrency_bounds_the_calls_in_flight(learner):
    all_started, in_flight, peaks, batch_sizes = asyncio.Event(), set(), [], []

    async def ask(rows):
        in_flight.add(rows[0])
        peaks.append(len(in_flight))
        batch_sizes.append(len(rows))
        if len(in_flight) == 4:
            all_started.set()
        await asyncio.wait_for(all_started.wait(), timeout=60)
        in_flight.remove(rows[0])
        return y[rows]

    assert learner.run(ask, 0.1, batch_size=5, concurrency=4).met
    assert (max(peaks), max(batch_sizes)) == (4, 5)


def test_synchronous_function_runs_in_the_calling_thread(learner):
    threads = set()
    learner.run(lambda rows: threads.add(threading.current_thread()) or y[rows], 0.3)
    assert threads == {threading.current_thread()}


def test_failed_rows_are_retried_with_backoff(learner, graph, monkeypatch):
    attempts, delays = Counter(), []
    monkeypatch.setattr(dispatch, "INITIAL_BACKOFF_SECONDS", 0.5)
    monkeypatch.setattr(dispatch.Dispatcher, "_sleep", lambda _, seconds: delays.append(seconds))

    def ask(rows):
        attempts.update(rows.tolist())
        return [TimeoutError() if row % 3 == 0 and attempts[row] % 3 else y[row] for row in rows]

    outcome = learner.run(ask, 0.1)
    assert outcome.met
    assert outcome.asked == attempts.total()
    assert delays[:2] == [0.5, 1]
    counts = get_counts(learner)
    assert counts.skipped == 0
    assert sum(total // 3 if row % 3 == 0 else total for row, total in attempts.items()) == sum(counts[:2])


def test_exhausted_retries_are_not_stored_and_count_toward_the_budget(learner, caplog):
    requested = []

    def ask(rows):
        requested.extend(rows.tolist())
        return [OSError("HTTP 500") if row % 4 == 0 else y[row] for row in rows]

    outcome = learner.run(ask, 0.1, budget=100, max_retries=1)
    assert outcome.asked == len(requested) <= 100
    assert "HTTP 500" in outcome.claim
    assert get_counts(learner).skipped == 0
    assert learner.run(Oracle(), 0.1).met


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("reply", [None, ConnectionError("offline")])
@pytest.mark.parametrize("working_row_count", [0, 20, 50])
def test_outage_ends_the_run_and_the_next_run_resumes(learner, working_row_count, reply, concurrency):
    def ask(rows):
        return y[rows] if get_counts(learner).labeled < working_row_count else [reply] * len(rows)

    for _ in range(3):
        outcome = learner.run(ask, 0.1, concurrency=concurrency, max_retries=0)
        assert "ask returned no label for" in outcome.claim
        assert outcome.asked <= working_row_count + 100
    assert reply is None or "offline" in outcome.claim
    assert get_counts(learner).skipped < 10
    assert learner.run(Oracle(), 0.1).met


def test_unanswerable_queries_are_not_mistaken_for_an_outage(learner):
    unanswerable = learner.query(60)
    outcome = learner.run(Oracle(np.where(np.isin(np.arange(600), unanswerable), None, y)), 0.4)
    assert outcome.met
    assert get_counts(learner).skipped >= 10


@pytest.mark.parametrize("kind", ["label", "check"])
def test_stored_skips_do_not_block_later_runs(learner, kind):
    if kind == "check":
        learner.teach(range(120), y[:120])
    rows = learner.sample(120).tolist() if kind == "check" else range(600)
    for _ in range(2):
        learner._job.record([Annotation(row, None, kind=kind) for row in rows])
    outcome = learner.run(Oracle(), 0.1)
    assert outcome.met
    assert kind == "label" or outcome.asked < 400


def test_replies_are_matched_to_declared_classes(learner):
    calls = count()

    def ask(rows):
        templates = ["**{}**", "Label: {}.", "{}", "I'm sorry, I can't classify this.", '"{}"']
        return [templates[next(calls) % 5].format(CLASSES[label].upper()) for label in y[rows]]

    assert learner.run(ask, 0.1, classes=CLASSES).met
    assert learner.classes_.tolist() == sorted(CLASSES)
    assert np.mean(learner.predict() == np.array(CLASSES)[y]) > 0.9


def test_tags_are_matched_to_declared_classes(graph):
    learner, replies = (
        ActiveLearner(graph, target="tags"),
        [["*A_b*", "c"], "a b; C.", "none", ["c", "unknown"]],
    )
    learner.run(lambda rows: [replies[label] for label in y[rows]], 0.3, budget=60, classes=["a_b", "c", "C"])
    assert learner.classes_.tolist() == ["C", "a_b", "c"]
    assert {y[row] for row in learner.suspects().rows} == {0, 1, 2}
    with pytest.raises(ValueError, match="classes must be None"):
        ActiveLearner(graph, target="number", tolerance=1).run(Oracle(), classes=[1])


def test_markdown_emphasis_is_removed_without_declared_classes(learner):
    templates, names = ["**{}**", "`{}`", "{}"], ["<unk>", "***", "A.", "a"]
    learner.run(
        lambda rows: [templates[row % 3 if y[row] != 1 else 2].format(names[y[row]]) for row in rows], 0.3
    )
    assert learner.classes_.tolist() == sorted(names)


def test_text_in_place_of_a_number_is_retried(graph):
    attempts = Counter()

    def ask(rows):
        attempts.update(rows.tolist())
        return ["I cannot tell." if row % 5 == 0 and attempts[row] == 1 else y[row] for row in rows]

    learner = ActiveLearner(graph, target="number", tolerance=1)
    outcome = learner.run(ask, 0.3)
    assert outcome.met
    assert sum(get_counts(learner)[:2]) == outcome.asked - sum(row % 5 == 0 for row in attempts)
