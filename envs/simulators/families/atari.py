"""Atari games, through ale-py."""

import importlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.engine import Engine, Export, family_of
from stepswarm.envs.simulators.copy.serializer import Serializer
from stepswarm.envs.simulators.general import GeneralSimulator

LIFE_PENALTY = 10_000  # More than a game pays within a search's horizon.


class Console:
    """A private emulator, as the env sees it, with two changes.

    Sticky actions are drawn by us. The emulator's own come from a generator that a snapshot would copy,
    and repeat an action that a snapshot leaves out. And a lost life costs `LIFE_PENALTY` and ends the path.
    """

    def __init__(self, emulator: Any, stickiness: float, rng: np.random.Generator) -> None:
        self.emulator = emulator
        self.stickiness = stickiness
        self._rng = rng
        self.previous: tuple[int, float] = (0, 1.0)
        self.lost_life = False

    def act(self, action: Any, strength: float = 1.0) -> float:
        if not (self.stickiness and self._rng.random() < self.stickiness):
            self.previous = (action.value, float(strength))
        lives = self.emulator.lives()
        reward: float = self.emulator.act(*self.previous)
        # Some games take the last life away when they are won.
        is_won = reward > 0 and self.emulator.game_over(with_truncation=False)
        if self.emulator.lives() < lives and not (self.lost_life or is_won):
            self.lost_life = True
            reward -= LIFE_PENALTY
        return reward

    def game_over(self, with_truncation: bool = True) -> bool:
        return self.lost_life or bool(self.emulator.game_over(with_truncation=with_truncation))

    def getFloat(self, name: str) -> float:
        return self.stickiness if name == "repeat_action_probability" else float(self.emulator.getFloat(name))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.emulator, name)


class Saved(NamedTuple):
    """What a copy needs of an emulator."""

    state: Any
    most_frames: int
    stickiness: float
    n_frames: int

    @classmethod
    def of(cls, emulator: Any) -> "Saved":
        if isinstance(emulator, cls):
            return emulator
        return cls(
            emulator.cloneState(include_rng=False),
            emulator.getInt("max_num_frames_per_episode"),
            emulator.getFloat("repeat_action_probability"),
            emulator.getEpisodeFrameNumber(),
        )


class AtariEngine(Engine):
    """Distances are measured in the console's 128 bytes of RAM."""

    name = "atari"
    default_budget = 512
    luck_matters = False
    attributes = ("ale", "_action_set")
    hidden = ("_obs_type",)
    repeats = False
    resets = False
    shows_observation = False
    _emulator: Any = None
    _setup: tuple[Any, ...] = ()
    _advice: Any = None

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return family_of(wrapped, "ale_py.env")

    def export(self, real: Any) -> Export:
        return Export({"ale": Saved.of(real.ale)})

    def attach(self, real: Any, env: Any, serializer: Serializer) -> None:
        saved = Saved.of(real.ale)
        setup = (real._game, real._game_mode, real._game_difficulty, saved.most_frames)
        if setup != self._setup:
            env.ale = self._emulator = importlib.import_module("ale_py").ALEInterface()
            env.ale.setFloat("repeat_action_probability", 0.0)
            env.ale.setInt("max_num_frames_per_episode", saved.most_frames)
            env.ale.setInt("random_seed", 0)
            env.load_game()
            self._setup = setup
        self._emulator.restoreState(saved.state)
        env.ale = Console(self._emulator, saved.stickiness, env.np_random)
        env._action_set = list(real._action_set)
        # The emulator does not tell its last action. The one that we advised is the best guess.
        known = (
            self._advice is not None
            and self.wrapped.action_space == real.action_space
            and not real.continuous
        )
        if known and saved.n_frames > 0:
            env.ale.previous = (env._action_set[self._advice].value, 1.0)

    def complete(self, env: Any, is_alone: bool) -> None:
        if is_alone:
            env._obs_type = "ram"

    def setup(self, env: Any) -> Hashable:
        return self._setup, env.ale.stickiness, tuple(env._action_set)

    def advised(self, action: Any) -> None:
        self._advice = action

    def save(self, env: Any) -> Any:
        return env.ale.emulator.cloneState(include_rng=False), env.ale.previous

    def load(self, env: Any, state: Any) -> None:
        env.ale.emulator.restoreState(state[0])
        env.ale.previous = state[1]
        env.ale.lost_life = False

    def features(self, env: Any, observation: Any) -> Any:
        return env.ale.emulator.getRAM()


class AtariSimulator(GeneralSimulator):
    engine_class = AtariEngine
