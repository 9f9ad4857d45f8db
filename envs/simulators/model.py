"""A user's own batched model, for a system that cannot be copied or a model that was learnt."""

from typing import Any

import gymnasium as gym
import numpy as np

from stepswarm.envs.inspection.conventions import mask_source, read_mask
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.advice import PLAIN_SPACES, Function, UserFunction, borrowed_proxies
from stepswarm.envs.simulators.base import OBSERVATIONS, Env, EnvSimulator, Info
from stepswarm.envs.simulators.copy.features import MAX_FEATURES
from stepswarm.planner import Outcome, Root
from stepswarm.planner.support.arrays import Floats, Integers, States
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.errors import UserValueError


class ModelSimulator(EnvSimulator):
    """A state is an observation. Of the env, only its spaces and its time limit are read.

    Args:
        model: (observations, actions) -> (next observations, rewards), then `terminated` and costs
            if it has them. It is also given `rng=`, a NumPy generator, if it has a parameter of that name.
        tensors: Whether it takes PyTorch tensors.
    """

    name = "model"
    observes_as_player = True
    exact = False
    random = False
    default_budget = 16_384

    def __init__(self, env: Env, model: Function, tensors: bool) -> None:
        super().__init__(env)
        for space in (env.observation_space, self.codec.space):
            if not isinstance(space, PLAIN_SPACES):
                raise NotApplicableError(
                    f"model needs spaces of plain arrays, not {space}: flatten it with a wrapper"
                )
        self._model = UserFunction("model", model, tensors)
        self._proxies = borrowed_proxies(model)

    @property
    def _keyed(self) -> bool:
        # The sampled graph would make no use of a value, with which a model may say all that matters.
        return isinstance(self.env.observation_space, gym.spaces.Discrete) and not self.estimates

    @property
    def sees(self) -> str:
        return OBSERVATIONS

    def capture(self, observation: Any = None, info: Info | None = None) -> Root:
        stack = read_stack(self.env)
        space = self.env.observation_space
        if observation is None or np.shape(observation) != space.shape:
            raise UserValueError(
                f"with a model, act() needs an observation of shape {space.shape}, not {observation!r}"
            )
        if read_mask(self.codec, observation, info, mask_source(self.env)) is not None:
            raise UserValueError(
                "a model cannot predict action masks: have it penalise forbidden actions, pass no info, and "
                "give the agent an env with no action_masks()"
            )
        state = np.array([observation], dtype=space.dtype)
        # An env that only lends its spaces need never be reset.
        steps_left = None if stack.limits and stack.elapsed is None else stack.steps_left
        key = int(observation) if self._keyed else None
        return Root(state, steps_left, stack.elapsed, key=key, observation=observation)

    def advance(self, states: States, actions: Floats, lengths: Integers, noise: Floats) -> Outcome:
        model = self._model
        space = self.codec.space
        proxies = self._proxies
        keywords = {"rng": proxies.generator} if "rng" in model.parameters else {}
        states = states.copy()
        rewards = np.zeros(noise.shape)
        costs = None
        n_costs = len(self.options.costs)
        steps = np.zeros(len(states), dtype=np.int64)
        ended = np.zeros(len(states), dtype=np.bool_)
        with proxies.batch(noise[0, 0]):
            for step in range(len(actions)):
                moving = np.flatnonzero((step < lengths) & ~ended)
                if len(moving) == 0:
                    break
                proxies.roll(noise[step, 0])
                controls = actions[step, moving].astype(space.dtype).reshape(-1, *(space.shape or ()))
                result = model(states[moving], controls, **keywords)
                if not isinstance(result, tuple) or len(result) not in (2, 3, 4):
                    raise UserValueError(
                        "model must return (next observations, rewards), and may add terminated, then costs"
                    )
                shape = (len(moving), *states.shape[1:])
                states[moving] = model.shaped("next observations", result[0], shape, states.dtype)
                rewards[step, moving] = model.shaped("rewards", result[1], shape[:1], np.float64)
                if len(result) == 4:
                    costs = np.zeros((len(states), n_costs)) if costs is None else costs
                    wanted = (len(moving),) if n_costs == 1 else (len(moving), n_costs)
                    costs[moving] = model.shaped("costs", result[3], wanted, np.float64).reshape(-1, n_costs)
                if len(result) >= 3:
                    ended[moving] = model.shaped("terminated", result[2], shape[:1], np.bool_)
                steps[moving] += 1
        self.random |= bool(proxies.used)
        flat = states.reshape(len(states), -1)
        features = flat[:, :: 1 + (flat.shape[1] - 1) // MAX_FEATURES].astype(np.float64)
        keys = states.astype(np.int64) if self._keyed else None
        return Outcome(states, rewards, steps, ended, features, keys, None, costs)
