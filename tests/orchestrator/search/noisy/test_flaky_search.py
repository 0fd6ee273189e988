import random
from collections import defaultdict

import pytest

from ksect.jobs.subsets import positions, prefix, span, subset_of
from ksect.orchestrator.search.noisy.search import NoisySearch
from ksect.orchestrator.search.protocol import Outcome, Problem
from tests.orchestrator.search.noisy.noise import MAX_TRIALS, search
from tests.orchestrator.search.world import SYMPTOMS, World, fault, named
from tests.simulation import simulate


def assert_evidence_was_seen(run):
    seen = {(outcome.subset, outcome.verdict) for outcome in run.outcomes}
    for finding in run.answer.culprits:
        assert {(0, "good"), (finding.good, "good"), (finding.bad, "bad")} <= seen
        assert positions(finding.good ^ finding.bad) in [[patch] for patch in finding.patches]


# The faults among 64 patches, then whom to name and what to remove.
STORIES = {
    "one": ([fault(33)], [(33,)], [33]),
    "the first": ([fault(0)], [(0,)], [0]),
    "the last": ([fault(63)], [(63,)], [63]),
    "neighbours": ([fault(20), fault(21)], [(20,), (21,)], [20, 21]),
    "three": ([fault(5), fault(30), fault(50)], [(5,), (30,), (50,)], [5, 30, 50]),
    "a pair": ([fault(10, 40)], [(10, 40)], [40]),
    "a triple": ([fault(10, 25, 40)], [(10, 25, 40)], [40]),
    "skips before it": ([fault(10, symptom="build", unless=30), fault(40)], [(40,)], [40]),
    "one builds only with it": (
        [fault(20), fault(50, symptom="build", unless=20)],
        [(20,)],
        [20, 50],
    ),
    "one runs only with it": (
        [fault(20, symptom="assert"), fault(50, symptom="import", unless=20)],
        [(20,)],
        [20, 50],
    ),
    "a crash before it": ([fault(10, symptom="segfault", unless=30), fault(50)], [(50,)], [50]),
    "a crash over it": ([fault(10, symptom="segfault", unless=50), fault(30)], [(30,)], [30]),
    "a mismatch, then a crash": (
        [fault(10), fault(40, symptom="segfault")],
        [(10,), (40,)],
        [10, 40],
    ),
    "a repaired one before it": ([fault(10, unless=40), fault(50)], [(50,)], [50]),
}


@pytest.mark.parametrize("story", STORIES)
def test_names_the_culprits_through_false_failures(story):
    faults, culprits, remove = STORIES[story]
    for seed in range(3):
        run = search(World(64, *faults), seed=seed)
        answer = run.answer
        assert (answer.status, named(run), positions(answer.remove)) == ("found", culprits, remove)
        assert answer.complete and answer.confidence >= 0.99 and not answer.suspects
        assert_evidence_was_seen(run)


def test_each_culprit_has_its_own_failure():
    run = search(World(64, fault(10), fault(40, symptom="segfault")), noise="timeout")
    assert [(f.patches, f.failure) for f in run.answer.culprits] == [
        ((10,), "mismatch"),
        ((40,), "exit"),
    ]


def test_a_crash_in_the_middle_is_mentioned():
    answer = search(World(64, fault(10, symptom="segfault", unless=30), fault(50))).answer
    assert any("another way" in note.text for note in answer.notes)


@pytest.mark.parametrize("symptom", ["build", "import"])
def test_a_prerequisite_is_needed_and_not_blamed(symptom):
    run = search(World(64, fault(40), fault(40, symptom=symptom, unless=10)))
    assert [(f.patches, f.needs) for f in run.answer.culprits] == [((40,), (10,))]


def test_textual_dependencies_cost_no_trial():
    needs = [fault(40, symptom="apply", unless=10), fault(50, symptom="apply", unless=40)]
    run = search(World(64, fault(40), *needs), requires=lambda: {40: (10,), 50: (40,)})
    assert [(f.patches, f.needs) for f in run.answer.culprits] == [((40,), (10,))]
    assert positions(run.answer.remove) == [40, 50]
    assert all(outcome.verdict != "skip" for outcome in run.outcomes)


@pytest.mark.parametrize(("size", "broken", "repaired"), [(64, 10, 14), (5000, 100, 4000)])
def test_skips_that_hide_the_boundary_leave_suspects(size, broken, repaired):
    run = search(World(size, fault(broken, symptom="build", unless=repaired), fault(broken + 2)))
    assert (run.answer.status, run.answer.suspects) == ("inconclusive", span(broken, repaired + 1))
    assert run.trials < MAX_TRIALS / 2


def test_a_list_whose_end_never_builds_is_searched_up_to_there():
    run = search(World(64, fault(12), fault(50, symptom="build")))
    assert (named(run), run.answer.suspects, run.answer.complete) == ([(12,)], span(50, 64), False)
    assert run.trials < MAX_TRIALS


@pytest.mark.parametrize("symptom", ["mismatch", "build"])
def test_a_baseline_that_never_passes(symptom):
    run = search(World(64, fault(symptom=symptom)))
    assert (run.answer.status, named(run)) == ("baseline_fails", [])
    assert run.elapsed <= 3


def test_a_test_that_mostly_fails_anyway_is_no_pass():
    assert search(World(64), false_failure=0.7).answer.status == "baseline_fails"


@pytest.mark.parametrize("faults", [[], [fault(10, unless=40)]])
def test_no_culprit(faults):
    answer = search(World(64, *faults)).answer
    assert (answer.status, answer.culprits, answer.suspects) == ("no_failure", (), 0)
    assert answer.confidence >= 0.99


def test_a_single_patch():
    assert named(search(World(1, fault(0)))) == [(0,)]
    assert search(World(1)).answer.status == "no_failure"


def test_a_truthful_test_ends_quickly():
    for culprit in range(0, 256, 15):
        run = search(World(256, fault(culprit)), false_failure=0)
        assert named(run) == [(culprit,)] and run.elapsed <= 7


def test_find_first_tries_only_prefixes():
    run = search(World(1024, fault(300), fault(700)), workers=16, find="first")
    assert (named(run), run.answer.complete, run.answer.remove) == ([(300,)], False, 0)
    assert all(outcome.subset == prefix(outcome.subset.bit_length()) for outcome in run.outcomes)


def test_pooled_works_too():
    assert named(search(World(64, fault(9)), strategy="pooled")) == [(9,)]


def test_rates_are_estimated():
    answers = [search(World(256, fault(99)), 0.1, 0.5, seed=seed).answer for seed in range(8)]
    assert sum(a.false_failure for a in answers) / 8 == pytest.approx(0.1, abs=0.05)
    assert sum(a.false_pass for a in answers) / 8 == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("workers", [1, 2, 256, lambda: random.randint(1, 256)])
def test_any_number_of_workers(workers):
    random.seed(0)
    run = search(World(300, fault(123)), workers=workers, length=lambda _: random.uniform(0.5, 1.5))
    assert named(run) == [(123,)] and run.answer.complete


def test_the_baseline_goes_first_and_passes_as_often_as_asked():
    for slots in 1, 8:
        assert NoisySearch(Problem(64, flaky=True)).plan([], slots).start[0].purpose == "baseline"
    run = search(World(64, fault(33)), baseline_trials=2)
    assert sum(not o.subset and o.verdict == "good" for o in run.outcomes) >= 2


def test_running_trials_count_and_useless_ones_are_cancelled():
    flaky = NoisySearch(Problem(1000, flaky=True))
    for cut in [0, 400, 500, 1000] * 10:
        flaky.record(Outcome(prefix(cut), *(("good",) if cut <= 400 else ("bad", "exit"))))
    middle = flaky.plan([], 1).start[0].subset
    plan = flaky.plan([prefix(100), middle, subset_of([3, 7])], 2)
    assert plan.cancel == [0, 2]
    assert len(plan.start) == 1 and plan.start[0].subset != middle
    assert plan.start[0].subset & ~span(400, 500) == prefix(400)


def test_slow_failures_are_waited_for():
    world = World(32, fault(9, symptom="timeout"), fault(20, symptom="timeout"))
    for seed in range(4):
        run = search(world, 0, 0.4, seed=seed, length=lambda outcome: 20 if outcome.failure else 1)
        assert named(run) == [(9,), (20,)]


def test_an_answer_at_any_moment():
    world = World(128, fault(17), fault(90))
    outcomes = search(world).outcomes
    flaky = NoisySearch(Problem(128, flaky=True))
    counts = set()
    for outcome in outcomes[:-8]:
        answer = flaky.answer()
        found = subset_of(patch for finding in answer.culprits for patch in finding.patches)
        assert not found & ~world.guilty and not answer.complete and not answer.remove
        assert found or (answer.status == "inconclusive" and answer.suspects & world.guilty)
        assert "max_trials" in answer.notes[0].text and flaky.rounds_left(8) > 0
        assert all(
            0 <= x <= 1 for x in (answer.confidence, answer.false_failure, answer.false_pass)
        )
        counts.add(len(answer.culprits))
        flaky.record(outcome)
    assert {0, 1} <= counts


def test_replaying_the_outcomes_restores_the_answer():
    run = search(World(64, fault(5), fault(30)), 0.1, 0.2)
    replayed = NoisySearch(Problem(64, flaky=True))
    for outcome in run.outcomes:
        replayed.record(outcome)
    assert replayed.answer() == run.answer and replayed.plan([], 8).done


def test_outcomes_that_fit_no_model_give_no_name():
    flaky = NoisySearch(Problem(40, flaky=True))
    for cut in range(41):
        for _ in range(300):
            flaky.record(Outcome(prefix(cut), *(("bad", "exit") if cut % 2 else ("good",))))
    answer = flaky.answer()
    assert not answer.culprits and 0 <= answer.confidence <= 1


def test_outcomes_drawn_at_random_never_stall_it():
    for seed in range(60):
        rng = random.Random(seed)
        symptoms = [("good",), *rng.sample(list(SYMPTOMS.values()), 3)]
        weights = defaultdict(lambda rng=rng: [rng.random() ** 6 for _ in range(4)])
        problem = Problem(rng.randint(1, 9), find=rng.choice(["all", "first"]), flaky=True)

        def truth(subset, rng=rng, symptoms=symptoms, weights=weights):
            return Outcome(subset, *rng.choices(symptoms, weights[subset])[0])

        run = simulate(problem, truth, rng.randint(1, 12), max_trials=60)
        assert_evidence_was_seen(run)
        assert run.answer.culprits or run.answer.notes
        assert 0 <= run.answer.confidence <= 1 and 0 <= run.answer.false_pass <= 1
