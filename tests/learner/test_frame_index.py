"""Rows are positions. A pandas index that suggests another meaning is rejected."""

import numpy as np
import pandas as pd
import pytest

import sparseharmonic as sh

Y = pd.Series(np.arange(60) % 3)
FRAME = pd.DataFrame(8 * np.eye(3)[Y] + np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
SHUFFLED = FRAME.sample(frac=1, random_state=0)
SHUFFLED_Y = Y[SHUFFLED.index]
KNOWN, ROWS = SHUFFLED_Y.iloc[:20], np.arange(5, 17)


@pytest.mark.parametrize(
    "call",
    [
        lambda learner: learner.teach(KNOWN.index, KNOWN),
        lambda learner: learner.teach(KNOWN.index, KNOWN.to_numpy()),
        lambda learner: learner.teach(KNOWN.index.tolist(), KNOWN),
        lambda learner: learner.teach(ROWS, SHUFFLED_Y[ROWS]),
        lambda learner: learner.check(rows := learner.sample(9), SHUFFLED_Y[rows]),
        lambda learner: learner.query(candidates=KNOWN.index),
        lambda learner: learner.predict(rows=KNOWN.index),
        lambda learner: learner.hint(Y),
        lambda learner: learner.run(lambda rows: SHUFFLED_Y[rows]),
    ],
)
def test_index_labels_of_a_shuffled_pool_are_rejected(call):
    learner = sh.ActiveLearner(SHUFFLED)
    with pytest.raises(ValueError, match=r"As an index label, .* as a position, .*get_indexer"):
        call(learner)
    assert not len(learner.classes_)


@pytest.mark.parametrize("index", [FRAME.index + 1000, FRAME.index * 2, FRAME.index.astype(str)])
def test_offset_filtered_and_string_indices_are_rejected(index):
    known = Y.set_axis(index).iloc[:12]
    with pytest.raises(ValueError, match="get_indexer"):
        sh.ActiveLearner(FRAME.set_axis(index)).teach(known.index, known)


@pytest.mark.parametrize(("frame", "y"), [(FRAME, Y), (SHUFFLED, SHUFFLED_Y)])
def test_labels_in_another_order_are_rejected(frame, y):
    with pytest.raises(ValueError, match=r"by position, .* its own index label"):
        sh.ActiveLearner(frame).teach(ROWS, y.iloc[ROWS[::-1]])


def test_unambiguous_arguments_are_accepted():
    values = SHUFFLED_Y.to_numpy()
    table = pd.DataFrame({"row": ROWS, "label": values[ROWS]}).iloc[::-1]
    for rows, labels in [
        (SHUFFLED.index.get_indexer(KNOWN.index), KNOWN),
        (ROWS, SHUFFLED_Y.iloc[ROWS]),
        (pd.Index(ROWS), SHUFFLED_Y.iloc[ROWS]),
        (ROWS, values[ROWS]),
        (ROWS, pd.Series(values[ROWS])),
        (table["row"], table["label"]),
    ]:
        learner = sh.ActiveLearner(SHUFFLED)
        learner.teach(rows, labels)
        learner.hint(SHUFFLED_Y)
        assert learner.predict().tolist() == values.tolist()
    for pool in (FRAME, FRAME.to_numpy()):
        learner = sh.ActiveLearner(pool)
        learner.teach(KNOWN.index, KNOWN)
        assert learner.predict().tolist() == Y.tolist()


def test_added_rows_keep_their_index():
    learner = sh.ActiveLearner(FRAME.iloc[:30])
    learner.add(FRAME.iloc[:29:-1])
    with pytest.raises(ValueError, match="get_indexer"):
        learner.teach(Y.index[40:50], Y[40:50])
    learner.teach(Y.index[:9], Y[:9])
    assert learner.predict().tolist() == [*Y[:30], *Y[:29:-1]]


@pytest.mark.parametrize(
    "wrap",
    [
        sh.knn_graph,
        lambda frame: {"vectors": frame.to_numpy(), "table": frame},
        lambda frame: sh.Graph(sh.knn_graph(frame).weights, features=frame),
    ],
)
def test_the_index_is_also_checked_behind_a_graph_or_a_dict_of_sources(wrap):
    with pytest.raises(ValueError, match="different pandas index"):
        sh.ActiveLearner(wrap(SHUFFLED)).teach(KNOWN.index, KNOWN)
