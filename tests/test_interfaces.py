"""The same history gives the same results through ``ActiveLearner`` and through ``Project``."""

import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import sparseharmonic as sh
from sparseharmonic.app.project import ProjectService
from sparseharmonic.labeling import count_rows, sampling
from tests import reference


@pytest.fixture(autouse=True, scope="module")
def share_sample_seeds():
    """The interfaces encode their pools and labels differently. Seeded by the labeled rows, they draw equal samples."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sampling, "compute_seed", lambda state, *_: repr((state.sample.spent, sorted(state.labels)))
        )
        yield


@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), checks=st.sampled_from([0, 60]), guesses=st.booleans(), soft=st.booleans())
def test_predictions_exports_and_measurements_agree(tmp_path_factory, seed, checks, guesses, soft):
    (X, y), rng = reference.blobs(260, 4, seed=seed, spread=1), np.random.default_rng(seed)
    X, new, truth = X[:240].astype(np.float32), X[240:].astype(np.float32), np.array(list("abcd"))[y[:240]]
    learner, project = (
        sh.ActiveLearner(X, random_state=seed),
        sh.Project.create(tmp_path_factory.mktemp("job") / "job", X, random_state=seed),
    )

    def teach(rows, labels, weight=None):
        learner.teach(rows, labels, weight)
        project.teach(pd.DataFrame({"id": rows, "label": labels, "weight": weight}), overrule=True)

    if guesses:
        guessed = np.where(rng.random(240) < 0.2, rng.permutation(truth), truth)
        learner.hint(guessed)
        project.hint(dict(enumerate(guessed.tolist())))
    for _ in range(3):
        rows = learner.query(12)
        assert [int(item.id) for item in project.next(12)] == rows.tolist()
        teach(rows, truth[rows])
    teach(rows[:1], ["a" if truth[rows[0]] != "a" else "b"])  # a correction
    drawn = learner.sample(checks)
    if checks:
        assert [int(item.id) for item in project.next(checks, check=True)] == drawn.tolist()
        learner.check(drawn, truth[drawn])
        project.teach(dict(zip(drawn.tolist(), truth[drawn].tolist(), strict=True)))
    if soft:
        rows = learner.query(3)
        assert [int(item.id) for item in project.next(3)] == rows.tolist()
        teach(rows, truth[rows], 0.5)

    proba, table, predicted = learner.predict_proba(), project.export(), project.predict(new)
    assert (
        table["label"].tolist()
        == learner.predict().tolist()
        == learner.classes_[proba.argmax(axis=1)].tolist()
    )
    np.testing.assert_allclose(table["confidence"], proba.max(axis=1), atol=1e-9)
    assert predicted["label"].tolist() == learner.predict(new).tolist()
    np.testing.assert_allclose(predicted["confidence"], learner.predict_proba(new).max(axis=1), atol=1e-9)
    np.testing.assert_allclose(predicted["unfamiliar"], learner.unfamiliar(new))
    inferred = np.flatnonzero(table["source"] == "inferred")
    np.testing.assert_allclose(
        project.predict(X[inferred])["confidence"], table["confidence"][inferred], atol=1e-6
    )
    for listed in ProjectService(project.path).list_predicted_rows("b", 20):
        assert listed.suggestion == table["label"][int(listed.id)]
        assert listed.confidence == pytest.approx(table["confidence"][int(listed.id)])

    status = project.status(refresh=True)
    assert status.estimate.error == pytest.approx(learner.risk_course()[1][-1])
    assert status.estimate.should_stop == learner.should_stop()
    if checks:
        measurement, measured = learner.measure(), status.measured
        assert (measured.error, measured.low, measured.high, measured.checked) == measurement[:4]
        assert project.export(max_error=0.3)["certified"].tolist() == learner.certify(0.3).tolist()
        assert measured.shares == {name: share._asdict() for name, share in measurement.shares.items()}
        unqueried = np.setdiff1d(inferred, drawn)[:1]
        teach(unqueried, truth[unqueried])  # This ends the round.
        assert project.export()["label"].tolist() == learner.predict().tolist()
        assert project.export(given=True)["id"].map(int).tolist() == sorted(learner.suspects().rows)
        assert [int(item.id) for item in project.next(9, check=True)] == learner.sample(9).tolist()


@pytest.mark.parametrize(("budget", "noisy"), [(None, False), (70, False), (None, True)])
def test_run_requests_the_same_rows(tmp_path, budget, noisy):
    y = np.arange(400) % 4
    X = 3 * np.eye(4)[y] + np.random.default_rng(0).normal(size=(400, 4))
    X, truth, requested = X.astype(np.float32), np.array(list("abcd"))[y], []

    def run(interface, get_rows):
        def ask(questions):
            requested.append(rows := get_rows(questions))
            return [None if row % 29 == 0 else "abcd"[row % 3] if noisy else truth[row] for row in rows]

        def check(questions):
            requested.append(rows := get_rows(questions))
            return [None if row % 97 == 0 else truth[row] for row in rows]

        return interface.run(ask, 0.2 if noisy else 0.1, check, budget)

    learner_outcome = run(sh.ActiveLearner(X), np.ndarray.tolist)
    project_outcome = run(
        sh.Project.create(tmp_path / "job", X), lambda items: [int(item.id) for item in items]
    )
    assert learner_outcome == project_outcome
    assert requested[: len(requested) // 2] == requested[len(requested) // 2 :]
    assert learner_outcome.met == (not noisy and budget is None)


def create_target_data(target, rows, seed=0):
    """Return points, and for each a number or a list of tags."""
    X = np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32)
    if target == "number":
        return X, np.round(10 * X[:, 0].astype(float) + X[:, 1], 3).tolist()
    return X, [[name for name, value in zip("abc", point, strict=True) if value > 0.5] for point in X]


@pytest.mark.parametrize(("target", "tolerance"), [("number", 2), ("tags", None)])
def test_numbers_and_tags_agree(tmp_path, target, tolerance):
    X, truth = create_target_data(target, 220)
    X, new, kind = X[:200], X[200:], {"target": target, "tolerance": tolerance}
    learner, project = sh.ActiveLearner(X, **kind), sh.Project.create(tmp_path / "job", X, **kind)
    if target == "tags":
        learner.hint(guesses := [each[:1] for each in truth[:200]])
        project.hint(dict(enumerate(guesses)))

    def answer(rows, items, teach):
        assert [int(item.id) for item in items] == rows.tolist()
        teach(rows, [truth[row] for row in rows])
        project.teach({row: truth[row] for row in rows})

    for _ in range(3):
        answer(learner.query(12), project.next(12), learner.teach)
    answer(learner.sample(60), project.next(60, check=True), learner.check)

    table, predicted = project.export(max_error=0.5), project.predict(new)
    for exported, expected in ((table, learner.predict()), (predicted, learner.predict(new))):
        if target == "number":  # Exports are rounded.
            np.testing.assert_allclose(exported["label"], expected, atol=0.02)
        else:
            assert exported["label"].tolist() == [learner.classes_[row].tolist() for row in expected]
    assert table["certified"].tolist() == learner.certify(0.5).tolist()
    if target == "number":
        np.testing.assert_allclose(table[["low", "high"]].T, learner.predict_interval(), atol=0.02)
        np.testing.assert_allclose(predicted[["low", "high"]].T, learner.predict_interval(new), atol=0.02)
    measurement, status = learner.measure(), project.status(refresh=True)
    measured = status.measured
    assert (measured.error, measured.low, measured.high, measured.checked) == measurement[:4]
    assert measured.recall == {name: share._asdict() for name, share in measurement.recall.items()}
    assert status.estimate.should_stop == learner.should_stop()


@pytest.mark.parametrize(("target", "tolerance"), [("number", 4), ("tags", None)])
def test_run_requests_the_same_rows_for_numbers_and_tags(tmp_path, target, tolerance):
    (X, truth), kind, requested = (
        create_target_data(target, 200),
        {"target": target, "tolerance": tolerance},
        [],
    )

    def run(interface, get_rows):
        def ask(questions):
            requested.append(rows := get_rows(questions))
            return [None if row % 29 == 0 else truth[row] for row in rows]

        return interface.run(ask, 0.35)

    learner_outcome = run(sh.ActiveLearner(X, **kind), np.ndarray.tolist)
    project_outcome = run(
        sh.Project.create(tmp_path / "job", X, **kind), lambda items: [int(each.id) for each in items]
    )
    assert learner_outcome == project_outcome
    assert learner_outcome.met
    assert f"labels are {'off by more than 4' if tolerance else 'wrong'}, measured" in learner_outcome.claim
    assert requested[: len(requested) // 2] == requested[len(requested) // 2 :]


CLASSES = ["a", "b", "c"]
POOL_X, POOL_CODES = reference.blobs(200, 3, spread=1.5)
POOL_X, POOL_Y = POOL_X.astype(np.float32), np.array(CLASSES)[POOL_CODES]


class LabelingMachine(RuleBasedStateMachine):
    """Applies one random history to a learner and to a project, and tracks what a claim may rest on."""

    def __init__(self):
        super().__init__()
        self.directory, self.row_count = Path(tempfile.mkdtemp()), 160
        self.learner = sh.ActiveLearner(POOL_X[: self.row_count])
        self.project = sh.Project.create(self.directory / "job", POOL_X[: self.row_count])
        self.given = {}  # The latest label or check of each row.
        self.independent_rows = set()  # The rows drawn since the latest adaptive change.
        self.labeled_before_draw = set()
        self.hint_count = 0

    def teardown(self):
        shutil.rmtree(self.directory)

    @property
    def state(self):
        return self.learner._job.state

    def list_unsampled(self, rows):
        return sorted(set(rows) - self.state.sampled_rows)

    def teach(self, labels):
        self.learner.teach(list(labels), list(labels.values()))
        self.given |= labels
        return self.project.teach(labels)

    def query(self, count):
        rows = self.learner.query(count).tolist()
        assert [int(item.id) for item in self.project.next(count, refresh=False)] == rows
        return rows

    @initialize()
    def teach_every_class(self):
        self.teach({POOL_Y.tolist().index(name): name for name in CLASSES})

    @rule(count=st.integers(1, 4), is_corrected=st.booleans())
    def teach_queried_rows(self, count, is_corrected):
        rows, was_checked = self.query(count), self.state.sample.labels
        unsampled = self.list_unsampled(rows)
        self.teach({row: "c" if is_corrected and row in unsampled else str(POOL_Y[row]) for row in rows})
        if is_corrected and (
            corrections := {row: str(POOL_Y[row]) for row in unsampled if POOL_Y[row] != "c"}
        ):
            self.teach(corrections)
        assert self.state.sample.labels == was_checked

    @precondition(lambda self: not self.state.sampled_rows)
    @rule()
    def retract_queried_rows(self):
        rows = self.query(2)
        self.project.undo(self.teach({row: str(POOL_Y[row]) for row in rows}).number)
        self.project.release()
        self.learner.forget(rows)
        self.learner._job.queried = {
            row: at for row, at in self.learner._job.queried.items() if row not in rows
        }
        self.given = {row: label for row, label in self.given.items() if row not in rows}

    @rule(data=st.data())
    def teach_unqueried_row(self, data):
        row = data.draw(st.sampled_from(self.list_unsampled(set(range(self.row_count)) - self.given.keys())))
        self.teach({row: str(POOL_Y[row])})
        self.independent_rows.clear()

    @rule(data=st.data())
    def correct_label(self, data):
        if rows := self.list_unsampled(self.state.labels):
            row = data.draw(st.sampled_from(rows))
            self.teach(
                {row: data.draw(st.sampled_from([name for name in CLASSES if name != self.given[row]]))}
            )
            if row in self.labeled_before_draw:
                self.independent_rows.clear()

    @precondition(lambda self: not self.state.sample.pending_rows and len(self.given) < 100)
    @rule(count=st.integers(1, 12))
    def draw_sample(self, count):
        if not self.state.sampled_rows:
            self.labeled_before_draw = set(self.state.labels)
        rows = self.learner.sample(count).tolist()
        assert [int(item.id) for item in self.project.next(count, check=True)] == rows
        self.project.release()
        self.independent_rows.update(rows)

    @precondition(lambda self: self.state.sample.pending_rows)
    @rule(count=st.integers(1, 20))
    def answer_checks(self, count):
        labels = {row: str(POOL_Y[row]) for row in self.state.sample.pending_rows[:count]}
        self.learner.check(list(labels), list(labels.values()))
        self.project.teach(labels, check=True)
        self.given |= labels

    @rule()
    def hint_own_predictions(self):
        self.hint_count += 1
        guesses = [None] * self.hint_count + self.learner.predict().tolist()[self.hint_count :]
        self.learner.hint(guesses)
        self.project.hint({row: guess for row, guess in enumerate(guesses) if guess})
        self.independent_rows.clear()

    @rule()
    def merge_and_undo(self):
        """Only the project can undo, so it must return to the learner's state."""
        change = self.project.merge_classes(["b"], "a") if {"a", "b"} <= set(self.project.classes) else None
        if change is not None:
            assert self.project.status().checked == 0
            self.project.next(3, check=True)
            self.project.release()
            self.project.undo(change.number)

    @precondition(lambda self: self.row_count < len(POOL_X))
    @rule()
    def add_rows(self):
        self.learner.add(new := POOL_X[self.row_count : self.row_count + 20])
        self.project.add(new)
        self.row_count += 20

    @rule()
    def reopen(self):
        self.learner, self.project = pickle.loads(pickle.dumps(self.learner)), sh.Project(self.project.path)

    @precondition(lambda self: len(self.given) < 100)
    @rule(budget=st.integers(1, 25), is_outage=st.booleans())
    def run_to_goal(self, budget, is_outage):
        def _answer(rows):
            if is_outage:
                return [None] * len(rows)
            self.given |= {row: str(POOL_Y[row]) for row in rows}
            return POOL_Y[rows]

        if not (sampled_rows := self.state.sampled_rows):
            self.labeled_before_draw = set(self.state.labels)
        expected = self.learner.run(lambda rows: _answer(rows.tolist()), 0.3, budget=budget)
        outcome = self.project.run(
            lambda items: _answer([int(item.id) for item in items]), 0.3, budget=budget
        )
        self.project.set_goal(None)
        assert outcome[::2] == expected[::2]
        self.independent_rows |= self.state.sampled_rows - sampled_rows
        if is_outage:  # The project has released these rows, whereas the learner remembers the query.
            self.learner._job.queried = {
                row: at for row, at in self.learner._job.queried.items() if row in self.given
            }

    @invariant()
    def assert_same_state(self):
        state = ProjectService(self.project.path).get_state()
        assert list(state.labels.items()) == list(self.state.labels.items())
        assert (state.sample, count_rows(state)) == (self.state.sample, count_rows(self.state))
        status, counts = self.project.status(), count_rows(state)
        assert (status.labelled, status.checked, status.skipped) == (counts.labeled, counts.checked, 0)

    @invariant()
    def assert_no_label_is_lost(self):
        exported = self.project.export(given=True)
        assert dict(zip(map(int, exported["id"]), exported["label"], strict=True)) == self.given

    @invariant()
    def assert_claim_uses_an_independent_sample(self):
        assert self.state.sample.labels.keys() <= self.independent_rows
        if self.state.sample.labels and self.learner.reached.all():
            measured = self.project.measure()
            assert (measured.error, measured.low, measured.high, measured.checked) == self.learner.measure()[
                :4
            ]


def test_random_histories_give_the_same_state():
    options = settings(
        max_examples=12, stateful_step_count=20, deadline=None, derandomize=True, database=None
    )
    run_state_machine_as_test(LabelingMachine, settings=options)
