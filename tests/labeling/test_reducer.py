"""The rules of a labeling job."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.evaluation.validation_sample import get_permutation_prefix
from sparseharmonic.labeling import (
    Annotation,
    ChangeUndone,
    JobState,
    LabelsRecorded,
    LabelsRemoved,
    ModelInputChanged,
    RoundEnded,
    SampleDrawn,
    apply_event,
    apply_events,
    count_rows,
    draw_sample,
    is_sample_leaked,
)

ROW_COUNT = 3000


class Job:
    """Applies events one at a time, and asserts that a replay gives the same state."""

    def __init__(self):
        self.state, self.events = JobState(), []

    def apply(self, event):
        self.events.append(event)
        self.state = apply_event(self.state, event)
        replayed = apply_events(JobState(), self.events)
        assert (replayed.rows, replayed.rounds) == (self.state.rows, self.state.rounds)
        expected = sorted(
            (each.labeled_at, row, each.label) for row, each in replayed.rows.items() if each.label
        )
        for state in (self.state, replayed):
            assert list(state.labels.items()) == [(row, label) for _, row, label in expected]
        return self.state.latest

    def apply_change(self, event_type, *arguments):
        return self.apply(event_type(self.state.latest + 1, *arguments))

    def record(self, rows, value="a", queried_at=None, **fields):
        queried = {} if queried_at is None else dict.fromkeys(rows, queried_at)
        return self.apply_change(LabelsRecorded, [Annotation(row, value, **fields) for row in rows], queried)

    def draw(self, count):
        self.apply(event := draw_sample(self.state, count, ROW_COUNT, "context"))
        return list(event.rows)


@pytest.fixture
def job():
    job = Job()
    job.record(range(5), queried_at=0)
    job.rows = job.draw(10)
    job.record(job.rows, "b", kind="check")
    return job


def test_majority_ties_and_adjudication():
    job = Job()
    job.record([0], "a", annotator="first")
    job.record([0], "b", annotator="second")
    assert (job.state.labels, count_rows(job.state).tied) == ({}, 1)
    job.record([0], "b", annotator="third")
    assert job.state.labels == {0: ("b", None, True, True)}
    number = job.record([0], "c", annotator="first", settles=True)
    assert job.state.labels == {0: ("c", None, False, True)}
    job.apply_change(ChangeUndone, number)
    assert job.state.labels[0].value == "b"


@pytest.mark.parametrize(
    "change",
    [
        lambda job: job.record([7]),
        lambda job: job.record([0], "b", queried_at=0),
        lambda job: job.record([0], None),
        lambda job: job.apply_change(LabelsRemoved, [0]),
        lambda job: job.apply_change(ChangeUndone, 1),
        lambda job: job.apply_change(ModelInputChanged),
        lambda job: job.apply(RoundEnded(job.state.latest)),
    ],
)
def test_adaptive_change_converts_checks_to_labels(job, change):
    change(job)
    assert (job.state.sample.labels, job.state.sample.spent) == ({}, 10)
    assert all(job.state.labels[row].value == "b" for row in job.rows)
    assert not set(job.draw(10)) & set(job.rows)


def test_queried_labels_and_their_corrections_keep_the_round(job):
    queried_at = job.state.latest
    job.record([7], queried_at=queried_at)
    job.apply_change(ChangeUndone, job.record([7], "b", queried_at=queried_at))
    job.record([8], None)
    job.record([0], "b", kind="recheck")
    job.apply_change(LabelsRemoved, [7])
    assert count_rows(job.state) == (5, 10, 15, 1, 0)


def test_undo_restores_the_round_until_a_new_sample_has_a_response(job):
    expected = job.state.sample
    merge = job.apply_change(ModelInputChanged)
    job.draw(20)
    job.apply_change(ChangeUndone, merge)
    assert (job.state.sample, len(job.state.labels)) == (expected, 5)

    merge = job.apply_change(ModelInputChanged)
    job.record(job.draw(20)[:1], kind="check")
    job.apply_change(ChangeUndone, merge)
    assert (job.state.sample.labels, len(job.state.labels)) == ({}, 16)


@pytest.mark.parametrize("is_late_check", [False, True])
def test_undo_does_not_restore_the_round_over_labels_that_depend_on_it(job, is_late_check):
    unanswered = job.draw(10)
    merge = job.apply_change(ModelInputChanged)
    number = job.record(unanswered, kind="check") if is_late_check else job.record([7], queried_at=merge)
    state = job.state
    assert apply_event(state, ChangeUndone(number + 1, merge)).current_round is None
    in_reverse_order = [ChangeUndone(number + 1, number), ChangeUndone(number + 2, merge)]
    assert len(apply_events(state, in_reverse_order).sample.labels) == 10


def test_unseen_batches_do_not_count_as_drawn(job):
    looks, rows = job.state.sample.looks, job.draw(30)
    sample = job.state.sample
    assert (len(sample.drawn), sample.looks, sample.pending_rows) == (10, looks, rows)
    job.record(rows[:1], None, kind="check")
    assert (len(job.state.sample.drawn), job.state.sample.pending_rows) == (40, rows[1:] + rows[:1])


def test_adaptive_change_between_draw_and_first_check_discards_the_sample():
    job = Job()
    rows = job.draw(10)
    job.apply_change(ModelInputChanged)
    job.record(rows, kind="check")
    assert (job.state.sample.labels, job.state.sample.spent, len(job.state.labels)) == ({}, 0, 10)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_incremental_application_equals_replay_from_any_point(data):
    job, states = Job(), [JobState()]
    for action in data.draw(
        st.lists(st.sampled_from(["label", "label", "check", "draw", "undo", "remove"]), max_size=20)
    ):
        candidates = [0, 1, 2, *sorted(job.state.sampled_rows)]
        rows = data.draw(st.lists(st.sampled_from(candidates), min_size=1, max_size=3, unique=True))
        if action == "draw":
            job.draw(2)
        elif action == "undo" and job.state.changes:
            job.apply_change(ChangeUndone, data.draw(st.sampled_from(list(job.state.changes))))
        elif action in ("label", "check"):
            value, annotator = (
                data.draw(st.sampled_from(["a", "b", None])),
                data.draw(st.sampled_from(["", "x", "y"])),
            )
            job.record(
                rows,
                value,
                data.draw(st.sampled_from([None, job.state.latest])),
                kind=action,
                annotator=annotator,
            )
        else:
            job.apply_change(LabelsRemoved, rows)
        states.append(job.state)
    for index, state in enumerate(states):
        assert list(apply_events(state, job.events[index:]).labels.items()) == list(job.state.labels.items())


def test_seed_depends_on_labels_and_context():
    def draw(annotations, context):
        state = apply_event(JobState(), LabelsRecorded(1, annotations))
        return draw_sample(state, 20, ROW_COUNT, context).rows

    labels = [Annotation(0, "a"), Annotation(1, "b")]
    assert draw(labels, "x") == draw(labels[::-1], "x")
    others = [draw(labels, "y"), draw(labels[:1], "x"), draw([labels[0], Annotation(1, "c")], "x")]
    assert all(len(set(rows) & set(draw(labels, "x"))) < 3 for rows in others)


def create_stored_state(labeled_rows, seed, drawn_count):
    labels = LabelsRecorded(1, [Annotation(row, "a") for row in labeled_rows])
    rows = get_permutation_prefix(seed, drawn_count, ROW_COUNT).tolist()
    return apply_events(JobState(), [labels, SampleDrawn(seed, rows, drawn_count, len(labeled_rows))])


@pytest.mark.parametrize(("leaked_count", "drawn_count"), [(300, 300), (300, 2), (10, 300), (2000, 300)])
def test_leaked_sample_is_detected(leaked_count, drawn_count):
    leaked = get_permutation_prefix("0", leaked_count, ROW_COUNT).tolist()
    assert is_sample_leaked(create_stored_state({*range(50), *leaked}, "0", drawn_count), ROW_COUNT)
    assert is_sample_leaked(create_stored_state(range(50), "0", drawn_count), ROW_COUNT, [leaked])


def test_independent_sample_is_not_reported_as_leaked():
    rng = np.random.default_rng(0)
    for seed in range(100):
        labeled = rng.permutation(ROW_COUNT)[: rng.choice([1, 50, 500, ROW_COUNT])].tolist()
        assert not is_sample_leaked(create_stored_state(labeled, str(seed), 300), ROW_COUNT)


def test_import_loads_neither_numba_nor_scipy():
    script = "import sys, sparseharmonic.labeling; assert not {'numba', 'scipy'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
