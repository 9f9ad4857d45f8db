"""From what a user calls an env to a way of making it, in any process."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym

from stepswarm.agents.evaluation.entries.copies import private_builder, private_keywords
from stepswarm.agents.evaluation.entries.fingerprints import Digester, fingerprint
from stepswarm.agents.evaluation.entries.histories import (
    NOTHING,
    PROBE_SEED,
    Habits,
    opening,
    pass_through,
    read_habits,
)
from stepswarm.agents.evaluation.entries.notation import describe, labelled, search_current_folder, split_call
from stepswarm.agents.evaluation.seeding import OWN, derived_seed, reseed, seeded_entropy, seeded_globals
from stepswarm.envs.inspection.conventions import require_env
from stepswarm.envs.inspection.reach import STEPPING, Reach, attributes_of, package_of
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.tabular.mdp import MDP
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.support.extras import install_message

ENTRIES = ("__init__", "reset", *STEPPING)
STOCK_PACKAGES = ("ale_py", "gymnasium", "gymnax", "minigrid", "stepswarm")
REWARD_SCALERS = ("NormalizeReward", "ClipReward", "ClipRewardEnv")
# Gymnasium knows these ids only once their package is imported.
PACKAGES = {"ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}
TABULAR, GYMNAX = "stepswarm/Tabular-v0", "gymnax:"
MDP_SUFFIXES = (".csv", ".npz", ".tab", ".tsv", ".txt")
EXTRAS = {
    "ale_py": "atari",
    "minigrid": "minigrid",
    "mujoco": "mujoco",
    "Box2D": "box2d",
    "jax": "jax",
    "flax": "jax",
}


@dataclass(frozen=True)
class EnvEntry:
    """An id or a function, with its keywords.

    Attributes:
        spec: The id's registration, for a process in which the user's script has not run.
        habits, first_seed: What the env carries between episodes, and the seed of a comparison's first.
    """

    source: str | Callable[..., Env]
    keywords: dict[str, Any]
    max_steps: int | None = None
    spec: gym.envs.registration.EnvSpec | None = None
    habits: Habits = field(default_factory=Habits)
    first_seed: int = 0

    def make(self, seed: int | None = None) -> Env:
        """The env, with its true rewards and with `max_steps`. With `seed`, it is ready for that episode."""
        if seed is None:
            keywords = private_keywords(self.keywords)
            env = (
                self._make_by_id(self.source, keywords)
                if isinstance(self.source, str)
                else private_builder(self.source)(**keywords)
            )
            require_env(env)
            env = _without_training_wrappers(env)
            return env if self.max_steps is None else _limited(env, self.max_steps)
        # Not the episode's own streams, or what the constructor drew would come again.
        building = derived_seed(seed, OWN)
        with seeded_globals(building), seeded_entropy(building):
            env = self.make()
            pass_through(env, range(self.first_seed, seed), self.habits.history)
        reseed_env(env, seed)
        return env

    def examined(self, first_seed: int) -> "EnvEntry":
        """This entry, with the env's habits. Raises if the env cannot be made."""
        with closing(self.make()) as env:
            if is_stock(env):
                return self
        try:
            return replace(self, habits=read_habits(self.make, reseed_env), first_seed=first_seed)
        except Exception:  # Its episodes will report that.
            return self

    def fingerprint(self) -> str:
        """Of its arguments, its code, and its data after a reset; less what differs each time it is made."""
        first, second = (self.digests(Digester()) for _ in range(2))
        return fingerprint(dict(first.items() & second.items()))

    def digests(self, digester: Digester) -> dict[str, bytes]:
        found = {"arguments": digester.digest([self.source, self.keywords, self.spec])}
        with closing(self.make(PROBE_SEED if self.habits.history == NOTHING else self.first_seed)) as env:
            with suppress(Exception):  # Its episodes will report that.
                found["opening"] = b"".join(opening(env))
            layers = read_stack(env).layers
            found |= digester.code(
                Reach(layers, ENTRIES, [self.source, getattr(self.spec, "entry_point", None)])
            )
            for number, layer in enumerate(layers):
                own = attributes_of(layer).items()
                found |= {f"{number}.{name}": digester.digest(value) for name, value in own}
        return found | digester.contents()

    def _make_by_id(self, name: str, keywords: dict[str, Any]) -> Env:
        if ":" in name:
            search_current_folder()
        try:
            if name.startswith(GYMNAX):
                return _make_gymnax(name.removeprefix(GYMNAX), keywords)
            for prefix, package in PACKAGES.items():
                if name.startswith(prefix):
                    importlib.import_module(package)
            if self.spec is not None:
                gym.registry[name] = self.spec
            with warnings.catch_warnings():
                # An id that is out of date either works, or gets an error that says so.
                warnings.filterwarnings("ignore", ".*is out of date")
                limit: dict[str, Any] = (
                    {} if self.max_steps is None else {"max_episode_steps": self.max_steps}
                )
                return gym.make(name, **keywords | limit)
        except Exception as error:  # A constructor may raise anything at a bad argument.
            raise UserValueError(f"cannot make {name!r}: {_explain(error)}") from error

    def description(self) -> Any:
        is_tabular = self.source == TABULAR
        keywords = {name: _unpacked(value) if is_tabular else value for name, value in self.keywords.items()}
        return describe({"source": self.source, "keywords": keywords})


def _make_gymnax(name: str, keywords: dict[str, Any]) -> Env:
    """gymnax keeps a registry of its own. A keyword is one of the env's parameters, or else for `make`."""
    gymnax, wrappers = map(importlib.import_module, ("gymnax", "gymnax.wrappers.gym"))
    known = gymnax.make(name)[1]
    pure, parameters = gymnax.make(
        name, **{key: each for key, each in keywords.items() if not hasattr(known, key)}
    )
    changes = {key: each for key, each in keywords.items() if hasattr(known, key)}
    env: Env = wrappers.GymnaxToGymWrapper(pure, parameters.replace(**changes))
    return env


def is_stock(env: Env) -> bool:
    """Whether every layer is from a library whose envs take all their chance from the seed."""
    return all(package_of(type(layer).__module__) in STOCK_PACKAGES for layer in read_stack(env).layers)


def own_objects(env: Env) -> list[Any]:
    """What an env holds and its code can reach, generators included."""
    return [] if is_stock(env) else Reach(read_stack(env).layers, ENTRIES).objects


def reseed_env(env: Env, seed: int) -> None:
    """Seed what `reset(seed=...)` does not, such as a generator from the constructor."""
    reseed([env.action_space, *own_objects(env)], seed)


def _without_training_wrappers(env: Env) -> Env:
    """`env`, less the wrappers that normalise or clip its rewards, or end an episode at each lost life."""
    *outer, _ = read_stack(env).layers
    env = env.unwrapped
    is_for_training = package_of(type(env).__module__) == "ale_py"
    for layer in reversed(outer):
        names = {kind.__name__ for kind in type(layer).__mro__}
        # Once rewards are no longer the env's own, whatever transforms them further is for training too.
        is_for_training |= not names.isdisjoint(REWARD_SCALERS)
        if isinstance(layer, gym.wrappers.AtariPreprocessing):
            layer.terminal_on_life_loss = False
        if names.isdisjoint({*REWARD_SCALERS, "EpisodicLifeEnv", *["RewardWrapper"] * is_for_training}):
            layer.env, env = env, layer
    return env


def _limited(env: Env, max_steps: int) -> Env:
    """`env`, with `max_steps` in place of its time limits. As a wrapper, it is one that planners can see."""
    stack = read_stack(env)
    for layer in stack.layers:
        if isinstance(layer, gym.wrappers.TimeLimit):
            # One under a wrapper that skips frames counts other steps.
            layer._max_episode_steps = max_steps if layer in stack.limits else sys.maxsize
    return env if stack.limits else gym.wrappers.TimeLimit(env, max_steps)


def _unpacked(value: Any) -> Any:
    """Sparse matrices as their arrays, which `describe` can tell apart."""
    if isinstance(value, (list, tuple)):
        return list(map(_unpacked, value))
    return [value.shape, *value.tocoo().coords, value.tocoo().data] if hasattr(value, "tocoo") else value


def read_envs(envs: Any, keywords: Mapping[str, Any], max_steps: int | None) -> dict[str, EnvEntry]:
    entries = {}
    for label, source in labelled("envs", envs).items():
        if isinstance(source, MDP):
            entries[label] = EnvEntry(TABULAR, {**keywords, "mdp": source}, max_steps)
        elif isinstance(source, (str, os.PathLike)):
            name, merged = split_env(str(source), keywords)
            if _is_file(name):
                entries[label] = _file_entry(name, merged, max_steps)
                continue
            entries[label] = EnvEntry(name, merged, max_steps, gym.registry.get(name))
        elif callable(source):
            entries[label] = EnvEntry(source, dict(keywords), max_steps)
        else:
            raise UserTypeError(
                f"each env must be an id, an MDP or its file, or a function that makes one, not {source!r}"
            )
    return entries


def split_env(text: str, keywords: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The id or the file in "Env-v0(name=value)", and `keywords` with its own added."""
    # A file's name can have brackets, as in "mdp (1).csv".
    name, own = (text, {}) if _is_file(text) else split_call(text)
    return name, {**keywords, **own}


def imports_module(text: str) -> bool:
    """Whether making this env may import a module that the text names."""
    return ":" in text and not text.lower().endswith(MDP_SUFFIXES)


def _is_file(name: str) -> bool:
    return name.lower().endswith(MDP_SUFFIXES) or (name not in gym.registry and os.path.isfile(name))


def _file_entry(name: str, keywords: dict[str, Any], max_steps: int | None) -> EnvEntry:
    """The file is read once, here, and not for each episode."""
    reading = {key: keywords.pop(key) for key in ("decimal", "encoding") if key in keywords}
    return EnvEntry(TABULAR, keywords | {"mdp": MDP.load(name, **reading)}, max_steps)


def _explain(error: BaseException) -> str:
    for cause in (error, error.__cause__):
        if isinstance(cause, ImportError) and cause.name in EXTRAS:
            return install_message(cause.name, EXTRAS[cause.name])
    explained = isinstance(error, (gym.error.Error, ImportError, TypeError, ValueError))
    return str(error) if explained else f"bad value {error}"
