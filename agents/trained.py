"""What a Stable-Baselines3 model saw in training, read from the env that it carries."""

import copy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

from stepswarm.envs.inspection.conventions import MASK_ATTRIBUTES
from stepswarm.envs.inspection.wrappers import is_onlooker, read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.checks import NotApplicableError

# These change nothing that a policy sees, or `predict` does their work itself.
IDLE = ("VecCheckNan", "VecMonitor", "VecTransposeImage", "VecVideoRecorder")
KNOWN = ("VecNormalize", "VecFrameStack", "VecExtractDictObs")
KEPT = (
    "observation_space",
    "obs_rms",
    "norm_obs",
    "norm_obs_keys",
    "clip_obs",
    "epsilon",
    "stacked_obs",
    "key",
    "norm_reward",
    "ret_rms",
)
# Wrappers that belong to a player, though they give it no spaces of their own.
CONTROLS = ("AtariWrapper", "FireResetEnv", "MaxAndSkipEnv", "MaxAndSkipObservation", "RepeatAction")
LOST_STATISTICS = (
    "the model was trained under VecNormalize, whose statistics it does not hold. In Python, load it with "
    "env=VecNormalize.load(...), and give module:name. If only rewards were normalised, give its policy."
)


class Stage(NamedTuple):
    """A vector wrapper without its env: its class, the one of `KNOWN` that it descends from, and its data."""

    kind: Any
    name: str
    attributes: dict[str, Any]


class Layer(NamedTuple):
    """A Gymnasium wrapper without its env, and the spaces of that env."""

    wrapper: Any
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]


class Trained:
    """A model, with the wrappers of its training env. Unlike the model, it keeps them when it is pickled.

    Attributes:
        stages: Its vector wrappers that change observations, innermost first.
        layers: Its Gymnasium wrappers, innermost first.
        problem: Why it cannot be given what it was trained with, or None.
    """

    def __init__(self, model: Any) -> None:
        self.stages, self.layers, self.problem = list[Stage](), list[Layer](), None
        vector = model.get_env()
        while hasattr(type(vector), "getattr_recursive"):
            if (name := kind_of(vector)) in KNOWN:
                self.stages.insert(
                    0,
                    Stage(
                        type(vector), name, {key: vars(vector)[key] for key in KEPT if key in vars(vector)}
                    ),
                )
            elif type(vector).__name__ not in IDLE:
                self.problem = f"it was trained under {name}, which we cannot apply to another env"
            vector = vector.venv
        # Off-policy learners keep this attribute with or without `VecNormalize`.
        was_normalised = model._last_original_obs is not None and not hasattr(model, "replay_buffer")
        if was_normalised and all(stage.name != "VecNormalize" for stage in self.stages):
            self.problem = LOST_STATISTICS
        for env in vars(vector).get("envs", ())[:1] if vector is not None else ():
            for layer in reversed(read_stack(env).layers[:-1]):
                if _is_the_players(layer):
                    inner = layer.env
                    self.layers.append(Layer(_detached(layer), inner.observation_space, inner.action_space))
        self.model = _without(
            model, "env", "_vec_normalize_env", "replay_buffer", "rollout_buffer", "_logger"
        )

    def dress(self, env: Env) -> Env:
        """`env` in those of the model's wrappers that it lacks."""
        present = read_stack(env).layers
        for layer, inner, _ in self.layers:
            if twin := next((each for each in present if type(each) is type(layer)), None):
                present.remove(twin)
                adopt_statistics(twin, layer)
            elif outline(inner) == outline(env.observation_space):
                own = copy.deepcopy(layer)
                own.env, env = env, own
                adopt_statistics(own, layer)
        return env


class Pipeline:
    """Passes single observations through vector wrappers, as those would in evaluation."""

    def __init__(self, stages: list[Stage], space: spaces.Space[Any]) -> None:
        self._stages, self._stacks, self.space = (
            [object.__new__(each.kind) for each in stages],
            dict[int, Any](),
            space,
        )
        for number, stage in enumerate(self._stages):
            vars(stage).update(stages[number].attributes)
            if kind_of(stage) == "VecFrameStack":
                own = stage.stacked_obs
                parts = getattr(own, "sub_stacked_observations", None)
                order = _order(own) if parts is None else {key: _order(part) for key, part in parts.items()}
                self._stacks[number] = type(own), own.n_stack, own.observation_space, order
                if outline(own.observation_space) != outline(self.space):
                    raise NotApplicableError(f"the policy stacks {own.observation_space}, not {self.space}")
                self.space = stage.observation_space
            elif kind_of(stage) == "VecExtractDictObs" and isinstance(self.space, spaces.Dict):
                self.space = self.space[stage.key]
        self._frames: dict[int, Any] = {}

    def apply_to_batch(self, observations: Any) -> Any:
        """Only for wrappers that stack no frames."""
        for stage in self._stages:
            is_normalizer = kind_of(stage) == "VecNormalize"
            observations = stage.normalize_obs(observations) if is_normalizer else observations[stage.key]
        return observations

    def apply(self, observation: Any, is_first: bool) -> Any:
        for number, stage in enumerate(self._stages):
            if number in self._stacks:
                kind, *sizes = self._stacks[number]
                batch = _each(_like(observation, sizes[1]), lambda part: np.asarray(part)[None])
                if is_first:
                    self._frames[number] = kind(1, *sizes)
                frames = self._frames[number]
                batch = frames.reset(batch) if is_first else frames.update(batch, np.zeros(1, bool), [{}])[0]
                observation = _each(batch, lambda part: part[0].copy())
            elif kind_of(stage) == "VecNormalize":
                observation = stage.normalize_obs(
                    _each(_like(observation, stage.observation_space), np.asarray)
                )
            else:
                observation = observation[stage.key]
        return observation


def unpack(policy: Any) -> tuple[Any, list[Stage]]:
    """A policy, and the vector wrappers that it was trained under."""
    policy = Trained(policy) if is_model(policy) else policy
    if not isinstance(policy, Trained):
        return policy, []
    if policy.problem is not None:
        raise NotApplicableError(policy.problem)
    return policy.model, policy.stages


def check_spaces(policy: Any, actions: spaces.Space[Any] | None, pipeline: Pipeline) -> None:
    for name, needed in (("action_space", actions), ("observation_space", pipeline.space)):
        own = getattr(policy, name, None)
        if isinstance(own, spaces.Space) and needed is not None and outline(own) != outline(needed):
            raise NotApplicableError(f"the policy's {name} is {own}, but the env's is {needed}")


def is_model(policy: Any) -> bool:
    return hasattr(type(policy), "get_vec_normalize_env")


def kind_of(stage: Any) -> str:
    return next(
        (kind.__name__ for kind in type(stage).__mro__ if kind.__name__ in KNOWN), type(stage).__name__
    )


def outline(space: spaces.Space[Any]) -> Any:
    """What must agree for a policy to run. Stable-Baselines3 keeps an image's axes in its own order."""
    if isinstance(space, spaces.Box):
        return sorted(space.shape)
    return sorted(space) if isinstance(space, spaces.Dict) else space


def adopt_statistics(layer: Any, trained: Any) -> None:
    """Give a wrapper that normalises observations the statistics of its twin from training, for good."""
    if isinstance(layer, wrappers.NormalizeObservation):
        layer.obs_rms, layer.update_running_mean = trained.obs_rms, False


def _is_the_players(layer: Any) -> bool:
    """Whether a wrapper changes what a player sees or does. Any other would change the task."""
    has_spaces = layer._observation_space is not None or layer._action_space is not None
    is_view = isinstance(layer, (gym.ObservationWrapper, gym.ActionWrapper)) or has_spaces
    gives_masks = any(hasattr(layer, name) for name in MASK_ATTRIBUTES)
    return (is_view or gives_masks or type(layer).__name__ in CONTROLS) and not is_onlooker(layer)


def _detached(layer: Any) -> Any:
    return copy.deepcopy(layer, {id(inner): None for inner in read_stack(layer.env).layers})


def _without(thing: Any, *names: str) -> Any:
    """A shallow copy, in which these attributes are None. It bypasses any hooks for pickling."""
    own = object.__new__(type(thing))
    vars(own).update(vars(thing), **{name: None for name in names if name in vars(thing)})
    return own


def _order(stack: Any) -> str:
    return "first" if stack.channels_first else "last"


def _each(observation: Any, function: Any) -> Any:
    if isinstance(observation, dict):
        return {key: function(part) for key, part in observation.items()}
    return function(observation)


def _like(observation: Any, space: Any) -> Any:
    """With the axes of images in the order of `space`."""
    if isinstance(observation, dict):
        return {key: _like(part, space[key]) for key, part in observation.items()}
    is_turned = np.ndim(observation) == 3 and np.shape(observation) != space.shape
    return np.transpose(observation, (2, 0, 1)) if is_turned else observation
