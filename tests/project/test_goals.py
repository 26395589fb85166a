"""Goals in a project, followed with `next` and with `run`."""

import asyncio
import html
import subprocess
import sys
import time
from collections import Counter

import pytest

from sparseharmonic.app.project import Project, ProjectService, goals, session
from sparseharmonic.app.project.session import LabelingSession
from tests.project.pools import get_true_label, write_pool

# Prints each reply, and exits in the middle of a batch.
CRASHING_SCRIPT = """
import os, sys
from sparseharmonic import Project
left = iter(range(75))
def model(items):
    for item in items:
        if next(left, None) is None:
            os._exit(9)
        print(item.id, item.kind, flush=True)
        yield ["cat", "dog", "owl"][int(item.id) % 3]
Project(sys.argv[1]).run(model, 0.15)
"""


@pytest.fixture
def job(tmp_path):
    return Project.create(tmp_path / "job", write_pool(tmp_path / "pool.csv", 300, gap=3), show="text")


def compute_error_rate(project):
    table = project.export()
    return (table["label"] != table["id"].map(get_true_label)).mean()


def test_session_reaches_the_goal_with_few_plans(job, monkeypatch):
    plans, plan = [], goals._compute_plan
    monkeypatch.setattr(goals, "_compute_plan", lambda *options: plans.append(1) or plan(*options))
    assert job.set_goal(0.15).step == "label"
    kinds = Counter()
    with LabelingSession(ProjectService(job.path), "ann") as session:
        while item := session.get_current_item():
            kinds[item.kind] += 1
            assert item.kind == "label" or item.suggestion is None
            session.record_answer(get_true_label(item.id))
    goal = Project(job.path).status().goal
    assert goal == session.goal
    assert (goal.met, goal.remaining) == (True, 0)
    assert compute_error_rate(job) <= job.measure().high <= 0.15
    assert kinds["check"] == job.status().checked
    assert 8 * len(plans) < kinds.total() < 250
    assert html.unescape(job.report()).index(goal.text) < job.report().index("Measured error")
    assert 0 < job.status().suggestions.right <= job.status().suggestions.latest

    job.merge_classes("dog", "cat")
    assert job.status().goal is None
    assert not job.status(refresh=True).goal.met
    assert job.next(1)


def test_annotators_share_one_batch_of_checks(job):
    job.set_goal(0.2)
    while (items := job.next(10, annotator="ann"))[0].kind == "label":
        job.teach({item.id: get_true_label(item.id) for item in items}, annotator="ann")
    rest = Project(job.path).next(1000, annotator="bob")
    assert len(items + rest) == len(ProjectService(job.path).get_state().sampled_rows) > 10
    assert {item.kind for item in rest} == {"check"}
    assert job.next(10, annotator="cy") == []
    assert "other annotators hold" in job.run(lambda items: [], 0.2).claim


def test_killed_run_loses_and_repeats_no_reply(job, monkeypatch):
    done = subprocess.run([sys.executable, "-c", CRASHING_SCRIPT, job.path], capture_output=True, text=True)
    assert done.returncode == 9, done.stderr
    replies = done.stdout.splitlines()
    assert job.status().labelled + job.status().checked == len(replies) == 75
    assert job.pending()
    later = time.time() + session.LEASE_SECONDS
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        assert job.pending() == []

    def model(items):
        replies.extend(f"{item.id} {item.kind}" for item in items)
        return {item.id: get_true_label(item.id).upper() for item in items}

    outcome = job.run(model, 0.15)
    assert (outcome.met, outcome.asked) == (True, len(replies) - 75)
    assert len(set(replies)) == len(replies)
    assert compute_error_rate(job) <= outcome.high
    assert (job.pending(), job.status(refresh=True).goal.text) == ([], outcome.claim)


def test_invalid_reply_does_not_discard_the_others(job):
    with pytest.raises(ValueError, match="text or integers"):
        job.run(lambda items: [0.5] + [get_true_label(item.id) for item in items[1:]])
    assert (job.status().labelled, job.pending()) == (9, [])


def test_new_check_function_gets_a_new_sample(job):
    def model(items):
        return [get_true_label(item.id).replace("dog", "cat") for item in items]

    def person(items):
        return [get_true_label(item.id) for item in items]

    assert "against model's answers" in job.run(model, 0.2).claim
    outcome = job.run(model, 0.2, check=person)
    assert "against person's answers" in outcome.claim
    assert compute_error_rate(job) <= outcome.high


def ask_truth(items):
    return [get_true_label(item.id) for item in items]


def test_unanswered_checks_do_not_change_a_met_goal(job):
    claim = job.run(ask_truth, 0.15).claim
    service = ProjectService(job.path)
    before = service.measure()
    assert len(service.next(3, check=True, annotator="ann", expires_in=120)) == 3
    assert (service.compute_goal_progress().text, service.measure()) == (claim, before)
    assert service.status(refresh=True).goal.met
    assert service.next(1, annotator="ann") == []


def test_answering_prefetched_checks_reaches_the_goal(job):
    service = ProjectService(job.path)
    service.teach({item.id: get_true_label(item.id) for item in service.next(60)})
    service.set_goal(0.2)
    queue = []
    while not service.compute_goal_progress().met:
        queue += service.next(3 - len(queue), check=True)
        item = queue.pop(0)
        service.teach({item.id: get_true_label(item.id)})
    assert len(queue) == 2
    assert service.status().checked < 120
    assert compute_error_rate(service) <= service.measure().high <= 0.2


def test_undo_of_a_merge_restores_the_checks_after_an_unanswered_draw(job):
    claim = job.run(ask_truth, 0.15).claim
    service = ProjectService(job.path)
    merge = service.merge_classes("dog", "cat", annotator="ann")
    assert service.get_overview().validation_round == 1
    assert service.next(3, annotator="ann") + service.next(3, check=True, annotator="ann")
    service.undo(merge.number, annotator="ann")
    assert service.get_overview().validation_round == 0
    assert ProjectService(job.path).compute_goal_progress().text == claim


@pytest.mark.parametrize("reply", [None, "?", TimeoutError("no response")])
def test_outage_stores_nothing_and_the_next_run_continues(job, reply):
    outcome = job.run(lambda items: [reply] * len(items), 0.15, max_retries=0)
    assert not outcome.met
    assert "returned no label" in outcome.claim
    assert (job.answers(), job.pending()) == ([], [])
    assert Project(job.path).run(ask_truth, 0.15).met


def test_concurrent_async_run_matches_replies_to_the_declared_classes(job):
    job.add_classes(["cat", "dog", "owl"])
    refused = set()

    async def ask_model(items):
        await asyncio.sleep(0)
        replies = [
            f"**{get_true_label(item.id)}**" if item.id in refused or int(item.id) % 7 else "Sorry."
            for item in items
        ]
        refused.update(item.id for item in items)
        return replies

    assert job.run(ask_model, 0.2, batch_size=20, concurrency=3, max_retries=1).met
    assert job.classes == ["cat", "dog", "owl"]
    assert all(each.answers == {"ask_model": get_true_label(each.id)} for each in job.answers())


def test_slow_run_renews_its_leases(job, monkeypatch):
    monkeypatch.setattr(session, "LEASE_SECONDS", 0.04)

    def ask(items):
        time.sleep(session.LEASE_SECONDS)
        with job._workspace.open_transaction() as transaction:
            query = "SELECT max(expires) FROM handouts"
            expiry_times.append(transaction.connection.execute(query).fetchone()[0])
        return ask_truth(items)

    expiry_times = []
    job.run(ask, budget=15, batch_size=1)
    assert len(set(expiry_times[:10])) > 1  # The first ten rows are assigned at once.


def test_level_defaults_to_that_of_the_goal(job):
    job.run(ask_truth, 0.3, level=0.99)
    assert job.measure().level == job.status(refresh=True).measured.level == job.finds("cat").level == 0.99
    assert job.set_goal(0.4).level == 0.99
    assert job.measure(0.9).level == 0.9
    job.set_goal(None)
    assert job.measure().level == 0.95
