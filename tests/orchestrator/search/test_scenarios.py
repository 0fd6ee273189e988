"""One world a test, and the answer that it must get."""

import pytest

from ksect.jobs.subsets import positions, prefix, span, subset_of
from ksect.orchestrator.search.protocol import Outcome, Problem
from ksect.orchestrator.search.start import start_search
from tests.orchestrator.search.world import World, fault, named
from tests.simulation import simulate

BREAKS = ["apply", "build", "declined", "import", "lacking", "hidden import"]

either_strategy = pytest.mark.parametrize("strategy", ["kary", "pooled"])
either_find = pytest.mark.parametrize("find", ["all", "first"])


def notes(answer):
    return " ".join(note.text.format(*map(positions, note.patches)) for note in answer.notes)


def good(subset):
    return Outcome(subset, "good")


def bad(subset):
    return Outcome(subset, "bad", "mismatch")


def search_after(problem, *outcomes):
    search = start_search(problem)
    for outcome in outcomes:
        search.record(outcome)
    return search


@either_strategy
def test_one_culprit_is_shown_on_its_own(strategy):
    answer = World(100, fault(37)).search(strategy=strategy).answer
    [finding] = answer.culprits
    assert (finding.patches, finding.good, finding.bad) == ((37,), 0, 1 << 37)
    assert (answer.remove, answer.complete, answer.suspects, answer.notes) == (1 << 37, True, 0, ())


@either_strategy
def test_two_culprits_and_a_pair(strategy):
    run = World(256, fault(30), fault(200), fault(70, 140)).search(strategy=strategy)
    assert named(run) == [(30,), (70, 140), (200,)]
    assert positions(run.answer.remove) == [30, 140, 200]


def test_find_first_stops_at_the_first_and_tries_the_list_without_it_once():
    world = World(100, fault(20), fault(80))
    run = world.search(find="first")
    assert (named(run), run.answer.complete, run.answer.remove) == ([(20,)], False, 0)
    assert [outcome.subset for outcome in run.outcomes].count(world.whole ^ 1 << 20) == 1
    assert "Set search.find to all" in notes(run.answer)


def test_find_first_names_the_patch_that_completes_a_pair_as_git_bisect_does():
    assert named(World(100, fault(20, 80)).search(find="first")) == [(80,)]


@either_strategy
@pytest.mark.parametrize("symptom", BREAKS)
def test_a_prerequisite_goes_in_needs(strategy, symptom):
    world = World(64, fault(40, symptom="assert"), fault(40, symptom=symptom, unless=9))
    [finding] = world.search(strategy=strategy).answer.culprits
    assert (finding.patches, finding.needs) == ((40,), (9,))


def test_textual_prerequisites_cost_no_trial():
    world = World(196, fault(90), fault(90, symptom="apply", unless=9))
    run = world.search(requires=lambda: {90: (9,)})
    assert run.answer.culprits[0].needs == (9,)
    assert run.elapsed == 4


def test_textual_dependencies_are_not_read_before_the_first_round():
    search = start_search(Problem(1000, requires=lambda: pytest.fail("read too early")))
    assert len(search.plan([], 8).start) == 8
    assert search.answer().status == "inconclusive"


@either_strategy
@pytest.mark.parametrize("symptom", [*BREAKS, "assert"])
def test_a_patch_that_needs_the_culprit_is_removed_but_not_blamed(strategy, symptom):
    run = World(64, fault(20), fault(50, symptom=symptom, unless=20)).search(strategy=strategy)
    assert (named(run), positions(run.answer.remove)) == ([(20,)], [20, 50])
    assert "removed with [20]" in notes(run.answer)


def test_a_repaired_build_is_not_taken_for_a_patch_that_needs_the_culprit():
    for breaker in range(21, 45):
        repaired = fault(breaker, symptom="build", unless=breaker + 3)
        world = World(64, fault(20), fault(50, symptom="build", unless=20), repaired)
        assert positions(world.search().answer.remove) == [20, 50]


def test_pools_do_not_blame_a_patch_that_fails_like_the_culprit_for_want_of_another():
    for culprit in range(32):
        for need, patch in [(0, 31), (3, 12), (7, 8), (16, 21)]:
            if culprit not in (need, patch):
                lacking = fault(patch, symptom="assert", unless=need)
                world = World(32, fault(culprit, symptom="assert"), lacking)
                assert named(world.search(strategy="pooled")) == [(culprit,)]


@either_find
@pytest.mark.parametrize("culprit", [10, 45, 70, 99])
def test_a_repaired_crash_takes_no_blame_for_a_mismatch(find, culprit):
    run = World(100, fault(30, symptom="assert", unless=70), fault(culprit)).search(find=find)
    assert [(each.patches, each.failure) for each in run.answer.culprits] == [
        ((culprit,), "mismatch")
    ]
    # Where the culprit is the repair, the crash has to go with it, which takes find: all.
    assert run.answer.complete == (find == "all" or culprit != 70)
    assert "exits with an error" in notes(run.answer)


@either_strategy
@pytest.mark.parametrize(("crash", "mismatch"), [(20, 80), (80, 20), (40, 41), (41, 40)])
def test_a_crash_hides_a_mismatch(strategy, crash, mismatch):
    run = World(100, fault(crash, symptom="assert"), fault(mismatch)).search(strategy=strategy)
    found = {finding.patches: finding.failure for finding in run.answer.culprits}
    assert found == {(crash,): "exit", (mismatch,): "mismatch"}


def test_find_first_names_a_failure_that_a_later_crash_only_hides():
    world = World(100, fault(20, symptom="segfault"), fault(80, symptom="assert"))
    assert named(world.search(find="first")) == [(20,)]


@either_find
def test_a_failure_that_is_repaired_behind_a_crash_is_not_blamed(find):
    world = World(100, fault(20, unless=80), fault(50, symptom="assert"))
    assert named(world.search(find=find)) == [(50,)]


@either_find
def test_a_good_prefix_above_a_bad_one_is_a_repair(find):
    run = World(100, fault(10, unless=40), fault(90)).search(find=find)
    assert named(run) == [(90,)]
    assert "a later patch repairs" in notes(run.answer)


def test_a_repair_that_no_probe_saw_clears_the_patch_in_the_end():
    run = World(256, fault(10, unless=200), fault(150)).search()
    assert (named(run), positions(run.answer.remove)) == ([(150,)], [150])
    assert "With [10]" in notes(run.answer)


def test_two_patches_that_cancel_out_are_not_blamed():
    world = World(256, fault(10, unless=200), fault(200, unless=10), fault(150), fault(5))
    assert named(world.search()) == [(5,), (150,)]


@either_find
def test_skips_that_hide_the_turn_leave_suspects(find):
    answer = World(100, fault(50, symptom="build", unless=53), fault(52)).search(find=find).answer
    assert (answer.status, answer.suspects) == ("inconclusive", span(50, 54))


def test_a_long_run_of_skips_is_sampled_and_not_tried_in_full():
    run = World(10_000, fault(100, symptom="build", unless=9000), fault(5000)).search(find="first")
    assert run.answer.suspects == span(100, 9001)
    assert run.trials < 120


@either_strategy
def test_find_all_goes_around_a_long_run_of_skips(strategy):
    world = World(100, fault(10, symptom="build", unless=90), fault(50))
    assert named(world.search(strategy=strategy)) == [(50,)]


@either_strategy
@pytest.mark.parametrize("failure", [("bad", "exit"), ("skip", "build")])
def test_a_failing_baseline_is_seen_twice_and_names_nobody(strategy, failure):
    run = simulate(Problem(50, strategy), lambda s: Outcome(s, *failure), 8)
    assert (run.answer.status, run.answer.culprits) == ("baseline_fails", ())
    assert [outcome.subset for outcome in run.outcomes].count(0) == 2


@either_strategy
def test_a_whole_list_that_passes_is_seen_twice(strategy):
    world = World(50)
    run = world.search(strategy=strategy)
    assert (run.answer.status, run.elapsed) == ("no_failure", 2)
    assert [outcome.subset for outcome in run.outcomes].count(world.whole) == 2


def test_a_whole_list_that_does_not_build_is_searched_as_far_as_it_does():
    run = World(100, fault(70, symptom="build"), fault(30)).search()
    assert (named(run), run.answer.suspects, run.answer.complete) == ([(30,)], 1 << 70, False)
    answer = World(100, fault(70, symptom="build")).search().answer
    assert (answer.status, answer.suspects) == ("inconclusive", 1 << 70)
    assert "does not build" in answer.notes[0].text


@pytest.mark.parametrize("subset", [0, prefix(5), prefix(10)])
def test_a_contradiction_ends_the_search_and_withdraws_every_name(subset):
    world = World(10, fault(4))
    outcomes = [*world.search().outcomes, good(subset), bad(subset)]
    search = search_after(Problem(10), *outcomes)
    answer = search.answer()
    assert search.plan([], 8).done
    assert (answer.status, answer.culprits) == ("inconclusive", ())
    assert "search.flaky" in answer.notes[0].text


def test_a_signature_that_varies_is_no_contradiction():
    signatures = iter(["exit 1", "signal SIGTERM"] * 200)

    def truth(subset):
        return Outcome(subset, "bad", "exit", next(signatures)) if subset >> 9 & 1 else good(subset)

    assert named(simulate(Problem(64), truth, 8)) == [(9,)]


def test_a_patch_that_only_changes_how_a_culprit_crashes_is_no_partner():
    world = World(64, fault(40, symptom="assert"), fault(9, 40, symptom="import"))
    assert named(world.search()) == [(40,)]


def test_one_worker_tries_the_baseline_and_then_the_whole_list():
    for strategy in ("kary", "pooled"):
        run = World(256, fault(99)).search(1, strategy=strategy)
        assert [outcome.subset for outcome in run.outcomes[:2]] == [0, prefix(256)]


def test_trials_that_cannot_matter_are_cancelled_and_the_rest_divide_the_stretch():
    search = search_after(Problem(100, find="first"), good(0), bad(prefix(100)), bad(prefix(60)))
    plan = search.plan([prefix(20), prefix(80)], 2)
    assert list(plan.cancel) == [1]
    assert [probe.subset for probe in plan.start] == [prefix(40)]
    assert search.in_doubt() == prefix(60)


def test_a_search_that_is_cut_short_keeps_its_culprits_and_gives_suspects():
    run = World(256, fault(20), fault(200)).search(max_trials=32)
    assert (named(run), run.answer.complete, run.answer.remove) == ([(20,)], False, 0)
    assert run.answer.suspects >> 200 & 1


def test_replaying_the_outcomes_restores_the_answer():
    run = World(200, fault(3), fault(50, 120), fault(160, symptom="assert")).search()
    search = search_after(Problem(200), *run.outcomes)
    assert search.plan([], 8).done
    assert search.answer() == run.answer
    assert run.answer.remove == subset_of([3, 120, 160])
