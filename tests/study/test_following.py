"""What views need of a study."""

import pytest

import gemmlab as gl


@pytest.fixture
def small():
    target = gl.CustomTarget(lambda problem, candidate: candidate["Tile"])
    return gl.Study([gl.Problem(8, 8, 8)], target=target, space=gl.SearchSpace({"Tile": range(40)}), backend="random")


def test_a_follower_hears_of_each_candidate_while_it_lives(small):
    heard = []

    class Follower:
        def hear(self):
            heard.append((small.measured, small.running))

    follower = Follower()
    small.follow(follower.hear)
    small.run(3)
    del follower
    small.step()
    assert heard == [(1, True), (2, True), (3, True)] and not small.running


def test_the_revision_changes_with_the_study(small):
    revisions = [small.revision]
    assert small.pace is None and small.solution({"Tile": 99}) is None
    for change in (
        lambda: small.run(2),
        lambda: small.inject(
            next(c for c in small.space if c not in [p.candidate for p in small.generation().proposals])
        ),
        lambda: small.configure(batch=2),
        lambda: setattr(small, "space", small.space.replace({"Tile": range(50)})),
        lambda: small.measure({"Tile": 99}),
    ):
        change()
        revisions.append(small.revision)
    assert len(set(revisions)) == 6 and small.revision == revisions[-1]
    assert small.pace > 0 and small.candidate(small.solution({"Tile": 99})) == {"Tile": 99}


def test_other_problems_bring_their_own_rules():
    old, new = gl.Problem(64, 64, 64), gl.Problem(64, 64, 64, trans="TN")
    study = gl.Study([old], target="avx2")
    in_place = {"PackA": 0, "VectorAxis": "M"}
    again = study.restarted(problems=[new])
    assert (study.problems, again.problems) == ([old], [new])
    assert study.space.is_valid(in_place) and not again.space.is_valid(in_place)
    with pytest.raises(gl.GemmlabError, match="not f16"):
        study.restarted(problems=[gl.Problem(8, 8, 8, dtype="f16")])


def test_a_replay_gives_all_its_scores(small):
    replay = gl.ReplayTarget(small.run(40).results)
    assert sorted(replay.scores(small.problems[0])) == list(range(40))
