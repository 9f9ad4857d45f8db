"""A hierarchical baseline: it learns to split the way to a goal at subgoals, down to primitive moves."""

from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.agents.baselines.learners.base import LONGEST_EPISODE, LearningAgent, step_copy
from stepswarm.agents.baselines.learners.option_memory import NOWHERE, OptionMemory
from stepswarm.agents.baselines.learners.option_policy import OptionPolicy, Run
from stepswarm.envs.inspection.conventions import reset_env
from stepswarm.envs.simulators.base import Env, Info
from stepswarm.envs.tabular.maze import MazeEnv
from stepswarm.planner import Decision
from stepswarm.planner.support.arrays import Flags
from stepswarm.planner.support.checks import NotApplicableError, check_integer, check_seed
from stepswarm.planner.support.errors import UserValueError

MAX_PLACES, MAX_ACTIONS = 2048, 16
EPSILON = 0.2


class OptionsAgent(LearningAgent):
    """Trains at its first `act`, on a private copy of the env. `reset` keeps what it has learnt.

    An option is a place to reach. In a maze, places are the tiles and each episode names its goal. In any
    other env they are the observations, and the goal is the nearest of the endings that paid the most.
    It seeks short ways, and is blind to other rewards.

    Args:
        env: Its observations and actions must be `Discrete`.
        training_steps: Steps of the copy to learn from.
        memory_size: The most options that are kept, as one tree for each episode.
        replays: Samples from that memory for each new step.
    """

    def __init__(
        self,
        env: Env,
        *,
        seed: int | None = None,
        training_steps: int = 30_000,
        memory_size: int = 50_000,
        replays: int = 2,
    ) -> None:
        super().__init__(env, seed, training_steps)
        self._memory = OptionMemory(check_integer("memory_size", memory_size, minimum=1))
        self._replays = check_integer("replays", replays, minimum=0, maximum=1024)
        observations = env.observation_space
        actions = env.action_space
        base = env.unwrapped
        if not (isinstance(observations, gym.spaces.Discrete) and isinstance(actions, gym.spaces.Discrete)):
            raise NotApplicableError("it needs Discrete observations and actions")
        self._maze = base if isinstance(base, MazeEnv) and base.observation_space is observations else None
        n_places = int(observations.n) if self._maze is None else len(self._maze.cells)
        if n_places > MAX_PLACES or int(actions.n) > MAX_ACTIONS:
            raise NotApplicableError(f"it needs at most {MAX_PLACES:,} places and {MAX_ACTIONS} actions")
        self._first_place = int(observations.start)
        self._first_action = int(actions.start)
        self._policy = OptionPolicy(n_places, int(actions.n))
        self._endings = np.full(n_places, -np.inf)  # The best reward for ending at each place.
        self._every_action = np.ones(int(actions.n), dtype=np.bool_)
        self._run: Run | None = None
        self._play_rng = np.random.default_rng(seed)

    @property
    def subgoals(self) -> list[Any]:
        """What the last action was for, from the goal down. In a maze, each is a (row, column)."""
        places = [
            option.subgoal for option in (self._run.stack if self._run else []) if option.subgoal != NOWHERE
        ]
        if self._maze is None:
            return [place + self._first_place for place in places]
        return [tuple(cell) for cell in self._maze.cells[places].tolist()]

    def act(self, obs: Any, info: Info | None = None) -> Any:
        if obs not in self.env.observation_space:
            raise UserValueError(f"the observation {obs!r} is not in {self.env.observation_space}")
        self.train()
        if self._maze is None and self._endings.max() == -np.inf:
            raise NotApplicableError("it needs a goal, and no episode of its training came to an end")
        place, goal = self._locate(obs)
        if self._run is None or self._run.goal != goal or len(self._run.places) > LONGEST_EPISODE:
            self._run = Run(self._policy, place, goal)
        else:
            self._run.arrive(place)
        action = self._first_action + self._run.choose(self._allowed(self.env, obs, info), self._play_rng)
        self.last_decision = Decision(action, {action: 1}, 0, "none")
        return action

    def reset(self, seed: int | None = None) -> None:
        self.last_decision = self._run = None
        if check_seed(seed) is not None:
            self._play_rng = np.random.default_rng(seed)

    def _locate(self, observation: Any) -> tuple[int, int]:
        """The place, and the goal."""
        if self._maze is not None:
            return self._maze._split(int(observation))
        place = int(observation) - self._first_place
        best = self._endings.max()
        goals = np.flatnonzero(self._endings == best)
        return place, NOWHERE if best == -np.inf else int(
            goals[self._policy.distances[place, goals].argmin()]
        )

    def _allowed(self, env: Env, observation: Any, info: Info | None) -> Flags:
        mask = self._mask(env, observation, info)
        return self._every_action if mask is None or not mask.any() else mask

    def _train(self, env: Env) -> None:
        rng = self._rng
        steps_left = self.training_steps
        seed: int | None = int(rng.integers(2**62))
        while steps_left:
            observation, info = reset_env(env, seed)
            seed = None
            place, goal = self._locate(observation)
            # Where goals have to be found, the best one so far may be a trap.
            wanders = self._maze is None and rng.random() < 0.5
            run = Run(self._policy, place, NOWHERE if wanders else goal)
            terminated = False
            truncated = False
            while steps_left and not (terminated or truncated or len(run.places) > LONGEST_EPISODE):
                action = run.choose(
                    self._allowed(env, observation, info), rng, explore=rng.random() < EPSILON
                )
                observation, reward, terminated, truncated, info = step_copy(env, self._first_action + action)
                place = self._locate(observation)[0]
                steps_left = steps_left - 1
                run.arrive(place)
            if terminated:
                self._endings[place] = max(self._endings[place], reward)
            self._learn(run)

    def _learn(self, run: Run) -> None:
        tree = run.finish()
        for link in reversed(range(len(tree.links))):
            self._policy.learn(tree.sample(link), is_new=True)
        self._memory.add(tree)
        for sample in self._memory.sample(self._replays * (len(tree.places) - 1), self._rng):
            self._policy.learn(sample, is_new=False)
