import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.app.embeddings import build_class_texts


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("top_up_failed", "top up failed"),
        ("lostATMCard", "lost ATM Card"),
        ("comp.sys.mac", "comp sys mac"),
        ("no-refund", "no refund"),
        ("iPhone", "iPhone"),
        ("PINs", "PINs"),
        ("type 2 diabetes", "type 2 diabetes"),
        ("猫", "猫"),
        ("возврат", "возврат"),
        ("बिल", "बिल"),
    ],
)
def test_a_name_becomes_words(name, text):
    assert build_class_texts([name, "billing"]) == {name: text, "billing": "billing"}


@pytest.mark.parametrize(
    "name",
    [
        "a",
        "B",
        "б",
        "1",
        1,
        2.5,
        True,
        "",
        "?",
        "c3",
        "class_2",
        "LABEL_0",
        "Group B",
        "classA",
        "III",
        "other",
        "n/a",
    ],
)
def test_a_name_that_is_uninformative_is_omitted(name):
    assert list(build_class_texts(["billing", name, "returns"])) == ["billing", "returns"]


@pytest.mark.parametrize("names", [["a", "b"], ["yes", "no"], ["spam", "other"], ["level_1", "Level 2"], []])
def test_names_that_cannot_distinguish_classes_give_nothing(names):
    assert build_class_texts(names) == {}


def test_a_description_joins_the_name_or_stands_for_it():
    texts = build_class_texts(
        ["a", "late_parcel", "returns", "b"], {"a": "A\nbill", "late_parcel": "Not here", "returns": ""}
    )
    assert texts == {"a": "A bill", "late_parcel": "late parcel: Not here", "returns": "returns"}
    with pytest.raises(ValueError, match="'biling', which is not one of the classes"):
        build_class_texts(["billing"], {"biling": "money"})


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.text() | st.integers(), unique=True))
def test_texts_keep_the_classes_order_and_are_never_blank(names):
    texts = build_class_texts(names)
    assert list(texts) == [name for name in names if name in texts]
    assert len(texts) != 1
    assert all(text and text == text.strip() for text in texts.values())
