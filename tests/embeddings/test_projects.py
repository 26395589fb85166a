"""Projects of texts and of images, through the commands and with the real encoders."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize

from sparseharmonic.app.cli import main
from sparseharmonic.app.embeddings import Encoder, select_text_encoder
from sparseharmonic.app.io.pool import ItemList
from sparseharmonic.app.project import Project
from sparseharmonic.app.project.embedding import embed_items
from sparseharmonic.app.project.service import ProjectService

TICKETS = Path(__file__).parents[2] / "examples/tickets.csv"
CLASSES = ["billing", "delivery", "returns"]
NEW = ["Why was my card charged again?", "The parcel never arrived.", "How can I return these shoes?"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a directory that holds the tickets, check its exit code, and return its messages."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(TICKETS, "tickets.csv")
    pd.DataFrame({"id": ["n1", "n2", "n3"], "text": NEW}).to_csv("new.csv", index=False)

    def run_command(line, code=0):
        exit_code, messages = main(line.split()), capsys.readouterr().err
        assert exit_code == code, messages
        return messages

    return run_command


def read_column(path, title="label"):
    return pd.read_csv(path, dtype=str)[title].tolist()


def load_vectors(project, first_row=0):
    return normalize(np.load(Path(project, f"features/{first_row}.npy")))


def test_class_names_give_labels_before_the_first_label(run, text_encoder):
    run("init job --items tickets.csv --embed text --classes billing,delivery,returns")
    run("predict job --items new.csv --out new-labels.csv")
    assert read_column("new-labels.csv") == CLASSES
    run("export job --out labels.csv")
    assert np.mean(np.array(read_column("labels.csv")) == CLASSES * 20) > 0.8
    assert "given" not in read_column("labels.csv", "source")

    run("add job --items new.csv")
    np.testing.assert_allclose(load_vectors("job", 60), text_encoder.embed(NEW).vectors, atol=1e-5)
    assert "in the project already" in run("add job --items new.csv", 1)
    assert not list(Path().rglob(".*"))

    project = Project("job")
    project.rename_class("billing", "payments")
    project.merge_classes("returns", "delivery")
    assert project.predict(NEW)["label"].tolist() == ["payments", "delivery", "delivery"]


def test_descriptions_replace_names_and_follow_a_renaming(run, text_encoder):
    Path("classes.csv").write_text(
        "class,description\na,charges and invoices\nb,where a parcel is\nc,returning or exchanging a product\n"
    )
    run("init job --items tickets.csv --embed text --descriptions classes.csv")
    project = Project("job")
    assert project.classes == project.predict(NEW)["label"].tolist() == ["a", "b", "c"]
    project.rename_class("a", "z")
    assert project.predict(NEW)["label"].tolist() == ["z", "b", "c"]
    line = "init other --items tickets.csv --embed text --descriptions classes.csv --classes a,b"
    assert "line 4: 'c' is not one of the classes" in run(line, 1)


def test_names_that_are_uninformative_change_nothing(run, text_encoder):
    assert "--descriptions" in run("init job --items tickets.csv --embed text --classes a,b,1")
    assert "no labels" in run("predict job --items new.csv", 1)
    texts, plain = (
        Project("job"),
        Project.create("plain", load_vectors("job"), items=TICKETS, metric="cosine"),
    )
    for project in (texts, plain):
        project.teach({"T001": "a", "T002": "b", "T003": "1"})
    pd.testing.assert_frame_equal(texts.export(), plain.export())


def test_empty_long_and_repeated_texts_are_rows_like_any_other(tmp_path, text_encoder, tickets, caplog):
    texts = [*tickets[:20], "", None, tickets[0], "invoice " * 50_000]
    project = Project.create(tmp_path / "job", items=texts, embed="text", classes=CLASSES)
    assert "2 rows with no text" in caplog.text
    assert "only 8,192 tokens are read of 1 longer text" in caplog.text
    table = project.predict(texts)
    assert np.flatnonzero(table["label"].isna()).tolist() == [20, 21]
    assert table["confidence"].isna().equals(table["label"].isna())
    assert table["label"].tolist()[-2:] == ["billing", "billing"]


THAI = ["พัสดุยังไม่มาถึง", "ฉันถูกเรียกเก็บเงินสองครั้ง", "ฉันต้องการคืนรองเท้าคู่นี้"]


def test_texts_in_another_script_get_the_multilingual_encoder(tmp_path, multilingual_encoder, caplog):
    texts = [f"{text} {number}" for number in range(6) for text in THAI]
    project = Project.create(tmp_path / "job", items=texts, embed="text")
    assert f"so {multilingual_encoder.name} is used" in caplog.text
    project.teach({0: "a", 1: "b", 2: "c"})
    assert project.export()["label"].tolist() == ["a", "b", "c"] * 6


LATIN_SCRIPT = {
    "German": ["Die Rechnung wurde zweimal abgebucht", "Mein Paket ist noch nicht angekommen"],
    "Spanish": ["Me han cobrado dos veces la factura", "Todavía no ha llegado mi paquete"],
    "French": ["Ma carte a été débitée deux fois", "Mon colis n'est pas encore arrivé"],
    "short": ["Rechnung falsch", "Lieferung verspätet"],
    "Indonesian": ["Tagihan saya ditarik dua kali", "Paket saya belum sampai juga"],
}


@pytest.mark.parametrize("language", LATIN_SCRIPT)
def test_a_few_foreign_texts_select_the_multilingual_encoder(tickets, multilingual_encoder, language):
    assert select_text_encoder(tickets + LATIN_SCRIPT[language]) == multilingual_encoder


@pytest.mark.parametrize("language", LATIN_SCRIPT)
def test_foreign_texts_get_no_label_from_the_english_encoder(tmp_path, text_encoder, tickets, language):
    texts = LATIN_SCRIPT[language]
    project = Project.create(
        tmp_path / "job", items=tickets + texts, embed="text", classes=CLASSES, encoder=text_encoder
    )
    assert np.flatnonzero(project.export()["label"].isna()).tolist() == [60, 61]
    assert project.predict([*texts, NEW[0]])["label"].isna().tolist() == [True, True, False]


def test_foreign_tickets_among_english_ones_get_their_classes(tmp_path, multilingual_encoder, tickets):
    texts = [text for language in ("German", "Spanish", "French") for text in LATIN_SCRIPT[language]]
    project = Project.create(tmp_path / "job", items=tickets + texts, embed="text")
    project.teach({row: CLASSES[row % 3] for row in range(30)})
    assert project.export()["label"].tolist()[60:] == ["billing", "delivery"] * 3


def test_english_jargon_keeps_the_english_encoder(tmp_path, text_encoder, monkeypatch):
    monkeypatch.setattr("sparseharmonic.app.embeddings.encoder.MULTILINGUAL", str(tmp_path))
    texts = ["nginx returns 502 on login", "VPN keeps disconnecting", "NullPointerException in UserService"]
    assert Project.create(tmp_path / "job", items=texts * 5, embed="text").status().rows == 15


def test_texts_that_no_available_encoder_can_read_are_refused(tmp_path, text_encoder, monkeypatch):
    monkeypatch.setattr("sparseharmonic.app.embeddings.encoder.MULTILINGUAL", str(tmp_path))
    with pytest.raises(ValueError, match=r"100% of the texts do not seem to be English.*is unavailable"):
        Project.create(tmp_path / "job", items=THAI, embed="text")
    with pytest.raises(ValueError, match="cannot read 3 texts"):
        Project.create(tmp_path / "job", items=THAI, embed="text", encoder=text_encoder.name)


def test_texts_that_the_encoder_cannot_read_get_no_label(tmp_path, text_encoder, tickets, caplog):
    project = Project.create(tmp_path / "job", items=[*tickets, THAI[0]], embed="text", classes=CLASSES)
    assert "cannot read 1 text" in caplog.text
    assert project.predict([*THAI, NEW[0]])["confidence"].isna().tolist() == [True, True, True, False]
    with pytest.raises(ValueError, match="cannot read 3 texts"):
        project.add(items=THAI)
    project.add(items=[*NEW, THAI[1], None])
    assert np.flatnonzero(project.export()["label"].isna()).tolist() == [60, 64, 65]
    project.teach({60: "delivery"})
    assert np.flatnonzero(project.export()["label"].isna()).tolist() == [64, 65]


def test_different_texts_with_one_vector_are_reported(tmp_path, text_encoder, caplog):
    texts = ["It came 😍", "a bill", "A  Bill", "It came 😡"]
    with embed_items(
        text_encoder, ItemList("items", "line", range(4), text_columns={"text": texts}), None, tmp_path
    ):
        assert (
            "cannot tell 1 item from an earlier one that differs, such as line 3 from line 0" in caplog.text
        )


def test_a_prompt_is_stored_and_prefixes_every_text(run, text_encoder):
    run(f"init job --items tickets.csv --embed text --encoder {text_encoder.name} --prompt query:")
    run("add job --items new.csv")
    expected = text_encoder.embed([f"query:{text}" for text in NEW]).vectors
    np.testing.assert_allclose(load_vectors("job", 60), expected, atol=1e-5)


def test_no_file_is_mapped_when_the_work_directory_is_removed(tmp_path, text_encoder):
    if not (maps := Path("/proc/self/maps")).exists():
        pytest.skip("it needs Linux to list what is mapped")
    with embed_items(
        text_encoder, ItemList("items", text_columns={"text": NEW}), None, tmp_path / "work"
    ) as items:
        assert items.vectors[0].shape == (3, 384)
        assert str(tmp_path) not in maps.read_text()


def test_the_encoder_may_move_but_not_change(run, text_encoder, copy_model):
    copy_model(text_encoder, "first")
    run("init job --items tickets.csv --embed text --encoder ./first --classes billing,delivery,returns")
    Path("first").rename("moved")
    assert "first" in run("predict job --items new.csv", 1)
    run("predict job --items new.csv --encoder ./moved --out labels.csv")
    assert read_column("labels.csv") == CLASSES

    settings = copy_model(text_encoder, "other") / "sentence_bert_config.json"
    settings.write_text(json.dumps({"max_seq_length": 8}))
    np.save("vectors.npy", load_vectors("job"))
    for command in ("add", "predict"):
        assert "cannot be mixed" in run(f"{command} job --items new.csv --encoder ./other", 1)
        assert "takes no vectors" in run(f"{command} job --features vectors.npy", 1)
    assert Project("job").status().rows == 60


def test_a_class_named_later_is_used_when_the_encoder_is_found_again(run, text_encoder, copy_model):
    copy_model(text_encoder, "first")
    run("init job --items tickets.csv --embed text --encoder ./first --classes billing,delivery")
    Path("first").rename("moved")
    Project("job").add_classes("returns")
    run("predict job --items new.csv --encoder ./moved --out labels.csv")
    assert read_column("labels.csv") == CLASSES


def test_a_multilingual_encoder_labels_other_languages(run, multilingual_encoder):
    run(f"init job --items tickets.csv --embed text --encoder {multilingual_encoder.name} --classes a,b,c")
    project = Project("job")
    project.teach({f"T{row + 1:03d}": "abc"[row % 3] for row in range(15)})
    texts = [
        "Die Rechnung wurde zweimal abgebucht.",
        "¿Dónde está mi paquete?",
        "Je veux renvoyer ces chaussures.",
    ]
    assert project.predict(texts)["label"].tolist() == ["a", "b", "c"]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_embedding_resumes_after_a_kill_and_after_ctrl_c(run, text_encoder, tickets, monkeypatch):
    line = "init job --items tickets.csv --embed text"
    script = f"""
import itertools, os, signal
from sparseharmonic.app.cli import main
from sparseharmonic.app.embeddings.text import TextModel
TextModel.chunk_size, embed, calls = 10, TextModel.embed, itertools.count()
TextModel.embed = lambda *given: embed(*given) if next(calls) < 2 else os.kill(os.getpid(), signal.SIGKILL)
main({line.split()})
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -signal.SIGKILL
    embedded, embed = [], Encoder.embed_chunk

    def interrupted_once(self, items):
        if len(embedded) == 10 and items and not Path("interrupted").exists():
            Path("interrupted").touch()
            raise KeyboardInterrupt
        embedded.extend(items)
        return embed(self, items)

    with monkeypatch.context() as patch:
        patch.setattr(type(text_encoder.model), "chunk_size", 10)
        patch.setattr(Encoder, "embed_chunk", interrupted_once)
        assert "the same command goes on" in run(line, 130)
        assert not Path("job").exists()
        run(line)
    assert embedded == tickets[20:]
    np.testing.assert_allclose(load_vectors("job"), text_encoder.embed(tickets).vectors, atol=1e-5)
    assert not list(Path().glob(".*"))


def draw_image(path, kind, seed):
    from PIL import Image, ImageDraw

    rng, image = np.random.default_rng(seed), Image.new("RGB", (96, 96), "white")
    pen = ImageDraw.Draw(image)
    if kind == "discs":
        left, top = rng.integers(5, 30, 2).tolist()
        pen.ellipse([left, top, left + 55, top + 55], "red")
    else:
        for top in range(int(rng.integers(6)), 96, 10 + seed % 5):
            pen.rectangle([0, top, 96, top + 4], "blue")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def test_a_directory_of_images_with_bad_and_stray_files(run, image_encoder):
    for kind in ("discs", "stripes"):
        for seed in range(4):
            draw_image(f"photos/{kind}/{seed}.png", kind, seed)
        draw_image(f"later/{kind}/0.png", kind, 9)
    for directory in ("photos", "later"):
        Path(directory, "broken.jpg").write_bytes(b"\xff\xd8\xff not a image")
    Path("photos/notes.txt").write_text("not one either")
    messages = run("init job --images photos")
    assert sorted(re.findall(r"left out \S*/(\S+):", messages)) == ["broken.jpg", "notes.txt"]
    project = Project("job")
    project.teach({"discs/0.png": "disc", "stripes/0.png": "stripe"})
    assert project.export()["label"].tolist() == ["disc"] * 4 + ["stripe"] * 4

    assert "broken.jpg" in run("predict job --images later --out labels.csv")
    assert read_column("labels.csv", "id") == ["discs/0.png", "stripes/0.png"]
    assert read_column("labels.csv") == ["disc", "stripe"]

    draw_image("photos/discs/4.png", "discs", 4)
    assert project.add(images="photos") == ["discs/4.png"]
    assert project.add(images="later") == ["later/discs/0.png", "later/stripes/0.png"]
    for row, path in {8: "photos/discs/4.png", 9: "later/discs/0.png"}.items():
        assert ProjectService("job").get_image_path(row) == Path(path).resolve()
    assert "takes a directory with --images" in run("predict job --items new.csv", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init job --features tickets.csv --show text", "--embed COLUMN"),
        ("init job --features .", "use --images"),
        ("init job --items tickets.csv --embed body", "body"),
        ("init job --images . --embed text", "no columns"),
        ("init job --features tickets.csv --descriptions new.csv", "need --embed"),
    ],
)
def test_wrong_init_options_are_refused_with_the_right_ones(run, line, message):
    assert message in run(line, 1)
    assert not Path("job").exists()


def test_without_the_extra_the_message_gives_the_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install 'sparseharmonic[embed]'" in run("init job --items tickets.csv --embed text", 3)


def test_names_suggest_tags_before_the_first_label(run, text_encoder):
    run(f"init job --items tickets.csv --embed text --target tags --classes {','.join(CLASSES)}")
    run("predict job --items new.csv --out new-labels.csv")
    assert read_column("new-labels.csv") == CLASSES
    run("next job -n 3 --out sheet.csv")
    assert set(read_column("sheet.csv", "suggestion")) & set(CLASSES)


@pytest.mark.parametrize(
    "classes", ["", "--classes billing,other", "--target tags", "--classes billing,delivery,returns"]
)
def test_a_search_starts_from_a_name(run, text_encoder, classes):
    run(f"init job --items tickets.csv --embed text {classes}")
    run("next job --find billing -n 5 --out found.csv")
    assert set(read_column("found.csv", "id")) <= set(read_column("tickets.csv", "id")[::3])
