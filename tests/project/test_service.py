"""The operations that `ProjectService` adds for the commands and the page."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as given_examples
from hypothesis import settings
from hypothesis import strategies as st

from sparseharmonic.app.project import ProjectService, split_matches, text_search
from tests.project.pools import (
    generate_blobs,
    get_true_label,
    get_true_labels,
    read_given_labels,
    write_answers,
)


@pytest.fixture
def service(project):
    return ProjectService(project.path)


def create_text_service(directory, texts, row_count):
    ids, features, _ = generate_blobs(row_count)
    items = pd.DataFrame({"id": ids, "text": [texts[row % len(texts)] for row in range(row_count)]})
    return ProjectService.create(directory / "texts", features, items=items)


def search_rows(service, query, count=100):
    return [int(row.id) for row in service.search_text(query, count).rows]


def test_search_matches_all_words_in_any_case_and_never_the_json_encoding(tmp_path, monkeypatch):
    texts = ['a "Straße"\nhere', "STRASSE 50%", "cafe\u0301 strasse", "back\\slash", "about 0001", "no_thing"]
    service = create_text_service(tmp_path, texts, 30)
    monkeypatch.setattr(text_search, "ROWS_PER_TRANSACTION", 7)
    assert search_rows(service, "strasse") == [row for row in range(30) if row % 6 < 3]
    assert search_rows(service, "strasse", 5) == [0, 1, 2, 6, 7]
    for query, first_row in {'HERE "str': 0, "%": 1, "Café": 2, "\\": 3, "_": 5}.items():
        assert search_rows(service, query) == list(range(first_row, 30, 6))
    assert search_rows(service, "0001") == [1, 4, 10, 16, 22, 28]
    assert search_rows(service, "[") == search_rows(service, "\\n") == search_rows(service, " ") == []


def test_search_ignores_punctuation_and_prefers_whole_words(tmp_path):
    service = create_text_service(tmp_path, ["my shopping hasn't come", "“PIN”, it hasn’t", "card"], 9)
    for query in ("hasn’t", "hasn't", "hasnt"):
        assert search_rows(service, query) == [0, 1, 3, 4, 6, 7]
    assert search_rows(service, '"pin," hasn’t', 4) == [1, 4, 7, 0]
    assert service.search_text("hasnt", 1).match_count == 6


@given_examples(text=st.text("aAß é\u0301’',İ𝒳"), query=st.text("as e'", min_size=1, max_size=4))
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
def test_split_matches_preserves_the_text(text, query):
    pieces, normalize = split_matches(text, query), text_search._normalize_text
    assert "".join(pieces) == text
    assert (len(pieces) > 1) == any(word in normalize(text) for word in normalize(query).split())


def test_split_matches_keeps_the_original_spelling():
    pieces = split_matches("Spin: my PIN hasn’t, Cafe\u0301", "pin hasn't café")
    assert pieces == ["Spin: my ", "PIN", " ", "hasn’t", ", ", "Cafe\u0301", ""]


def test_predicted_rows_match_the_export_and_omit_the_sample(service):
    assert service.list_predicted_rows("cat", 5) == []
    service.teach(get_true_labels(range(9)))
    service.teach({item.id: get_true_label(item.id) for item in service.next(20, check=True)})
    unanswered = [item.id for item in service.next(10, check=True)]
    table = service.export().query("label == 'dog' and source == 'inferred'")
    table = table[~table["id"].isin(unanswered)]
    expected, rows = table.sort_values("confidence")[:10], service.list_predicted_rows("dog", 10)
    assert {row.id for row in rows} <= set(table["id"])
    assert [row.confidence for row in rows] == pytest.approx(expected["confidence"].tolist(), abs=1e-3)


def test_predicted_rows_of_a_tag_have_the_probability_of_that_tag(tmp_path):
    service = ProjectService.create(tmp_path / "job", generate_blobs(90)[1], target="tags")
    service.teach({row: [["a"], ["a", "b"], []][row % 3] for row in range(15)})
    rows, probabilities = service.list_predicted_rows("b", 5), service.predict_proba()["b"]
    assert [row.confidence for row in rows] == pytest.approx(probabilities[[row.id for row in rows]].tolist())
    assert 0.5 <= rows[0].confidence <= rows[-1].confidence


def test_suspected_errors_follow_the_audit_and_omit_settled_rows(service):
    wrong = {f"{row:04d}": get_true_label(row + 1) for row in (3, 10, 17, 24)}
    service.teach(get_true_labels(range(60)) | wrong)
    rows = service.list_suspected_errors(30)
    assert wrong.keys() <= {row.id for row in rows}
    assert all(row.label != row.suggestion and 0 <= row.confidence <= 1 for row in rows)
    assert rows[0].id == service.audit(1)[0].id
    service.record_answer(rows[0].id, rows[0].label, annotator="ann", request="keep", settle=True)
    assert rows[0].id not in {row.id for row in service.list_suspected_errors(30)}


def test_record_answer_creates_no_class_and_is_idempotent(service):
    def record_answer(label, request):
        return service.record_answer("0001", label, annotator="ann", request=request)

    service.add_classes(["cat", "dog"])
    with pytest.raises(ValueError, match="no class 'do'"):
        record_answer("do", "1")
    assert record_answer("cat", "1") is None
    service.rename_class("dog", "hound")
    assert record_answer("dog", "2") == record_answer("dog", "2") == "cat"
    assert record_answer("cat", "1") is None
    assert read_given_labels(service) == {"0001": "hound"}
    with pytest.raises(ValueError, match="cannot undo"):
        service.undo_request("2", annotator="bob", request="3")
    assert [service.undo_request("2", annotator="ann", request=key) for key in "445"] == [True, True, False]
    assert read_given_labels(service) == {"0001": "cat"}


def test_row_that_awaits_a_check_hides_its_label(service):
    service.teach(get_true_labels(range(90)), annotator="ann")
    (item,) = service.next(1, check=True, annotator="ann")
    for expected in (None, "?"):
        (state,) = service.get_row_states([item.id])
        assert (state.label, state.is_tied, state.is_in_sample) == (expected, False, True)
        assert service.search_text(item.id, 1).rows[0].label == expected
        assert {each.id: each.label for each in service.answers()}.get(item.id) == expected
        assert service.record_answer(item.id, "?", annotator="ann", request=str(expected)) is None
    assert service.record_answer(item.id, "cat", annotator="ann", request="check") is None
    assert service.get_row_states([item.id])[0].label == "cat"


def test_settlement_is_rejected_after_a_colleague_has_settled(service, tmp_path):
    service.teach({"0000": "cat"}, annotator="ann")
    service.teach({"0000": "dog"}, annotator="bob")
    (state,) = service.get_row_states(["0000"])
    assert state.is_tied
    options = {"settle": True, "as_of": state.latest_change}
    service.record_answer("0000", "dog", annotator="bob", request="1", **options)
    with pytest.raises(ValueError, match=r"^'bob' has settled id '0000' as 'dog'"):
        service.record_answer("0000", "cat", annotator="ann", request="2", **options)
    path = write_answers(tmp_path / "audit.csv", {"0000": "cat"})
    with pytest.raises(ValueError, match=r"line 2: 'bob' has settled .*--overrule"):
        service.teach(path, annotator="ann", settle=True)
    assert read_given_labels(service) == {"0000": "dog"}
    service.teach(path, annotator="ann", settle=True, overrule=True)
    assert read_given_labels(service) == {"0000": "cat"}


def test_overview_status_and_report_have_the_same_counts(service):
    service.teach(get_true_labels(range(30)) | {"0031": "?"})
    checks = {item.id: get_true_label(item.id) for item in service.next(40, check=True)}
    service.teach(checks)
    overview, status = service.get_overview(), service.status()
    assert (overview.labeled_count, overview.check_count) == (status.labelled, status.checked) == (30, 40)
    assert (dict(overview.classes), overview.skipped_count) == (status.classes, status.skipped)
    assert overview.unanswered_count == 90 - len({*get_true_labels(range(30)), "0031", *checks})
    reported = dict(re.findall(r"<dt>(\w+)</dt><dd>(\d+)</dd>", service.report()))
    assert (reported["Labelled"], reported["Checked"]) == ("30", "40")


def test_recommendation_follows_the_goal_and_the_ties(service):
    def get_step():
        return service.recommend_next_step(service.compute_status()).step

    assert get_step() == "goal"
    service.teach(get_true_labels(range(1, 90)))
    service.teach({"0000": "cat"}, annotator="ann")
    service.teach({"0000": "dog"}, annotator="bob")
    assert get_step() == "settle"
    service.set_goal(0.3)
    assert get_step() == "label"
    service.run(lambda items: [get_true_label(item.id) for item in items], 0.3)
    assert get_step() == "stop"


def test_overview_has_the_range_of_numeric_labels(tmp_path):
    service = ProjectService.create(tmp_path / "job", np.eye(4), target="number")
    assert service.get_overview().label_range is None
    service.teach({0: 12.5, 1: -3, 2: "?"})
    assert service.get_overview().label_range == (-3, 12.5)
