"""Pooled searches on islands, and the census that their large ballots rely on."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepswarm.agents import StepSwarmAgent
from stepswarm.planner import Ballot, majority
from stepswarm.planner.graph import graph as graphs
from stepswarm.planner.graph import search as graph_search
from stepswarm.planner.graph.parts import merge_part, new_part
from stepswarm.planner.support.compiler import in_place
from stepswarm.planner.vote.unique import unique_actions

TRANSITIONS = st.lists(
    st.tuples(st.integers(0, 7), st.integers(0, 1), st.integers(-3, 3), st.integers(0, 7), st.booleans()),
    max_size=30,
)


@in_place
def record(graph, origin, action, reward, target, ended):
    graphs.record(graph, np.uint32(origin), np.uint32(action), reward, np.uint32(target), ended)


def filled(graph, transitions):
    for origin, action, reward, target, ended in transitions:
        origin, target = (graphs.locate(graph, key, True) for key in (origin, target))
        record(graph, origin, action, float(reward), target, ended)
    return graph


def contents(graph):
    """Tries, rewards, outcomes and visits by key, since two graphs may number their nodes differently."""
    found, keys = Counter(), graph.nodes[:, graphs.KEY].tolist()
    for node in range(1, graph.sizes[graphs.NODES] + 1):
        found["visits", keys[node]] = graph.nodes[node, graphs.VISITS]
        for action, (_, tries, edge) in enumerate(graph.pairs[node]):
            found["tries", keys[node], action] = tries
            found["rewards", keys[node], action] = graph.rewards[node, action]
            found["squares", keys[node], action] = graph.squares[node, action]
            while edge != graphs.UNKNOWN:
                found["earned", keys[node], action, keys[graph.edges[edge, 0]]] += graph.edge_rewards[edge]
                target, count, edge = graph.edges[edge]
                found["outcomes", keys[node], action, keys[target]] += count
    return found


@given(TRANSITIONS, TRANSITIONS, TRANSITIONS)
def test_merged_parts_hold_just_what_was_sampled(before, first, second):
    graph, expected = filled(graphs.empty_graph(2, 8), before), Counter()
    for part in [filled(new_part(graph), transitions) for transitions in (first, second)]:
        merge_part(graph, part)
    for origin, action, reward, target, ended in before + first + second:
        expected["tries", origin, action] += 1
        expected["rewards", origin, action] += reward
        expected["squares", origin, action] += reward**2
        expected["earned", origin, action, target] += reward * (not ended)
        expected["outcomes", origin, action, target] += not ended
        expected["visits", target] += not ended
    assert contents(graph) == expected


def test_a_part_that_ran_out_of_room_is_left_out():
    graph = filled(graphs.empty_graph(2, 400), [(0, 0, 1, 1, False)])
    before = contents(graph)
    merge_part(graph, filled(new_part(graph), [(0, 0, 1, target, False) for target in range(400)]))
    assert contents(graph) == before


def test_pooled_islands_count_every_step_and_find_the_exact_value(monkeypatch):
    parts = []
    monkeypatch.setattr(graph_search, "new_part", lambda graph: parts.append(new_part(graph)) or parts[-1])
    env = gym.make("FrozenLake-v1")
    agent, (observation, _) = StepSwarmAgent(env, seed=0, n_walkers=5000, workers=2), env.reset(seed=0)
    for _ in range(8):
        parts.clear()
        observation, *_ = env.step(action := agent.act(last := observation))
    assert len(parts) == 4
    assert sum(part.pairs[..., graphs.TRIES].sum() for part in parts) == agent.last_decision.simulated_steps

    table, values = env.unwrapped.P, np.zeros(16)
    for _ in range(100 - 7):
        worths = [
            [
                sum(p * (reward + values[to] * (not end)) for p, to, reward, end in rows)
                for rows in row.values()
            ]
            for row in table.values()
        ]
        values = np.max(worths, axis=1)
    assert worths[last][action] == pytest.approx(values[last], abs=0.005)
    assert agent.last_decision.expected_return == pytest.approx(values[last], abs=0.02)


def test_recording_the_history_of_pooled_islands_changes_no_result():
    env, sizes = gym.make("FrozenLake-v1"), {"n_walkers": 2500, "step_epochs": 12, "budget": 30_000}
    observation, _ = env.reset(seed=0)
    plain, recording = (StepSwarmAgent(env, seed=0, history=kind, **sizes) for kind in (None, "full"))
    for _ in range(3):
        action, _ = plain.act(observation), recording.act(observation)
        assert plain.last_decision.votes == recording.last_decision.votes
        observation, *_ = env.step(action)
    assert len(recording.last_decision.tree) == 1 + recording.last_decision.simulated_steps
    assert len(recording.last_decision.tree.chosen) > 1


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60).map(np.array))
def test_a_census_agrees_with_counting(actions):
    parties, support, rows = unique_actions(actions[:, None])
    assert dict(zip(rows[:, 0], support, strict=True)) == Counter(actions)
    np.testing.assert_array_equal(rows[parties, 0], actions)


@pytest.mark.parametrize(("n_actions", "n_values"), [(0, 0), (3, 2), (2, 3)])
def test_majority_refuses_a_ballot_without_a_value_for_each_walker(n_actions, n_values):
    with pytest.raises(ValueError, match="a value for each"):
        majority(Ballot(np.zeros((n_actions, 1)), np.zeros(n_values)), np.random.default_rng(0))
