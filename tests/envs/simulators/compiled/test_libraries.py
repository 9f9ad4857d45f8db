"""Steps that use libraries: evaluated early, left out, or stood in for. Python itself is the judge."""

import pickle

import gymnasium as gym
import networkx as nx
import numpy as np
import pytest
from scipy import stats

from generated_envs import assert_agrees, compiled, generate
from stepswarm.agents import StepSwarmAgent
from stepswarm.envs import SimulatorError, check_simulator
from support import DATA, simulate

TEXT = (DATA / "library_steps.txt").read_text()
CASES = dict(section.split("\n", 1) for section in TEXT.split("\n## ")[1:])
GRAPH = "import networkx as nx\nself.roads = nx.path_graph(4)"


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_python(case, tmp_path):
    start, _, body = CASES[case].rpartition("# step\n")
    assert_agrees(generate(tmp_path, body, start or "pass"))


@pytest.mark.parametrize(
    ("call", "tolerance"),
    [
        ("odeint(lambda y, t: a - y**3, self.x, [0, 0.5, 2])[-1, 0]", 1e-6),
        ("solve_ivp(lambda t, y: a - y**3, (0, 2), [self.x], method='LSODA', rtol=1e-6).y[0, -1]", 1e-4),
    ],
)
def test_another_integrator_is_as_accurate_as_asked_and_is_labelled(call, tolerance, tmp_path):
    imports = "from scipy.integrate import odeint, solve_ivp"
    env = generate(tmp_path, f"{imports}\nr = self.x = {call}", imports)
    report = check_simulator(env)
    assert (report.simulator, report.exact) == ("compiled", False)
    assert_agrees(env, tolerance=tolerance)


@pytest.mark.parametrize(
    ("law", "draw"),
    [
        (stats.poisson(3), "stats.poisson.rvs(mu=3, random_state=self.np_random)"),
        (stats.norm(1, 2), "stats.norm.rvs(1, 2)"),
        (stats.weibull_min(1.5, scale=2), "self.law.rvs(random_state=self.np_random)"),
        (stats.randint(2, 6), "stats.randint(2, 6).rvs(random_state=self.np_random)"),
        (stats.nbinom(3, 0.4), "stats.nbinom.rvs(3, 0.4, size=2, random_state=self.np_random)[1]"),
        (stats.gamma(2.5), "stats.gamma.rvs(2.5, random_state=self.np_random)"),
    ],
)
def test_scipys_draws_have_their_distribution(law, draw, tmp_path):
    start = "from scipy import stats\nself.law = stats.weibull_min(1.5, scale=2)"
    env = generate(tmp_path, f"from scipy import stats\nr = {draw}", start)
    simulator, root = compiled(env)
    simulator.verify(400)
    count = 20_000
    noise = np.random.default_rng(0).random((1, count))
    outcome = simulator.advance(
        root.state.repeat(count, 0), np.zeros((1, count, 1)), np.ones(count, int), noise
    )
    for share in (0.2, 0.5, 0.9):
        point = law.ppf(share)
        assert np.mean(outcome.rewards <= point) == pytest.approx(law.cdf(point), abs=0.015)


def test_early_evaluation_leaves_the_users_object_alone_and_follows_changes_to_it(tmp_path):
    env = generate(tmp_path, "r = self.roads.degree[a] + len(self.roads.edges)", GRAPH)
    before = pickle.dumps(env.roads)
    simulator, root = compiled(env)
    assert simulate(simulator, root.state, [0]).rewards.item() == 1 + 3
    assert pickle.dumps(env.roads) == before
    env.roads.add_edge(0, 3)
    assert simulate(simulator, simulator.capture().state, [0]).rewards.item() == 2 + 4


@pytest.mark.parametrize(
    ("start", "body"),
    [
        (GRAPH, "self.roads.add_edge(a, 3)\nr = self.roads.number_of_edges()"),
        (GRAPH, "self.roads.edges[0, 1]['flow'] = self.x * a\nr = self.roads.edges[0, 1].get('flow', 0)"),
        ("self.v = np.zeros(3)", "np.put(self.v, a, 1.0)\nr = self.v.sum()"),
        (
            "import heapq\nself.v = [1, 2, 3]",
            "import heapq\nunused = heapq.heappushpop(self.v, 5)\nr = self.v[0]",
        ),
        ("self.frames = iter(range(1000))", "r = next(self.frames)"),
        ("pass", "r = time.time()"),
        ("self.log = []", "self.log.append(a)\nif len(self.log) > 50:\n    r = 1"),
        ("self.log = self.same = np.zeros(5000)", "self.log[self.t] = a\nr = self.same[0]"),
        ("self.uses = collections.defaultdict(int)", "self.uses[a] += 1\nr = len(self.uses)"),
    ],
)
def test_what_has_an_effect_is_never_left_out(start, body, tmp_path):
    with pytest.raises(SimulatorError, match="cannot be compiled"):
        compiled(generate(tmp_path, body, start))


QUEUE = """
for number in range(int(self.x) if a == 2 else 0):
    self.line.append({"since": self.t, "size": self.x + number})
self.x = (self.x + 0.7) % 3
if a < 2 and self.line:
    first = self.line.pop(0)
    r = first["size"] * (self.t - first["since"])
self.n = len(self.line)
"""


def test_a_queue_with_no_bound_agrees_with_python_until_it_is_full(tmp_path):
    env = generate(tmp_path, QUEUE, "self.line = []")
    assert_agrees(env, n_steps=80)
    simulator, root = compiled(env)
    with pytest.raises(SimulatorError, match="a list grows past 32 items"):
        simulate(simulator, root.state, [2] * 60)


def test_a_queue_whose_items_change_is_copied(tmp_path):
    with pytest.raises(SimulatorError, match="a list keeps changing its size"):
        compiled(
            generate(tmp_path, QUEUE + "for each in self.line:\n    each['size'] += 1", "self.line = []")
        )


def test_early_evaluation_touches_no_file(tmp_path):
    np.save(tmp_path / "future.npy", np.arange(3.0))
    with pytest.raises(SimulatorError, match="it calls load"):
        compiled(generate(tmp_path, f"r = np.load({str(tmp_path / 'future.npy')!r})[a]"))
    compiled(generate(tmp_path, f"if self.x > 1e9:\n    np.save({str(tmp_path / 'log.npy')!r}, 1.0)"))
    assert not (tmp_path / "log.npy").exists()


class Pictured(gym.Env):
    """Walk right along a line, which is shown as an image."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.place = 30
        return self.draw(), {}

    def draw(self):
        image = np.zeros((64, 64, 3), np.uint8)
        image[20:24, self.place : self.place + 2] = 255
        return image

    def step(self, action):
        self.place = min(60, max(0, self.place + 2 * action - 1))
        return self.draw(), float(self.place), False, False, {}


def test_an_image_is_built_only_for_a_policy_that_reads_it():
    for policy, simulator in ((None, "compiled"), (lambda image: int(image.any()), "copy")):
        env = gym.wrappers.TimeLimit(Pictured(), 4)
        agent = StepSwarmAgent(env, seed=0, budget=256, policy=policy)
        assert agent.act(*env.reset(seed=0)) == 1
        assert agent.last_decision.simulator == simulator


class Courier(gym.Env):
    """Drive to the far corner of a town, by the roads of a graph."""

    action_space = gym.spaces.Discrete(4)
    observation_space = gym.spaces.Discrete(25)

    def __init__(self):
        self.town = nx.convert_node_labels_to_integers(nx.grid_2d_graph(5, 5))
        for number, road in enumerate(self.town.edges):
            self.town.edges[road]["km"] = 1.0 + number * 7 % 5

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return 0, {}

    def step(self, action):
        near = sorted(self.town[self.at])
        to = near[action % len(near)]
        length = self.town[self.at][to]["km"]
        self.at = to
        return to, -length, to == 24, False, {}


def test_a_drive_on_a_graph_is_compiled_and_is_the_shortest():
    env = gym.wrappers.TimeLimit(Courier(), 30)
    agent = StepSwarmAgent(env, seed=0, simulator="compiled")
    observation, _ = env.reset(seed=0)
    total = 0.0
    while observation != 24:
        observation, reward, *_ = env.step(agent.act(observation))
        total -= reward
    assert total == nx.shortest_path_length(env.unwrapped.town, 0, 24, weight="km")
