"""Everything that a user can set, checked once."""

import dataclasses
import difflib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stepswarm.planner.sampling.cma_sampler import read_sampler
from stepswarm.planner.sampling.samplers import AdaptiveSampler, Sampler
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.checks import check_flag, check_integer, check_real
from stepswarm.planner.support.errors import UserTypeError, UserValueError
from stepswarm.planner.vote.voting import ROOT_MODELS, RootModel

MAX_DISCOUNT = 1 - 1e-6  # Of two equal rewards the sooner must win, or a goal could be put off for ever.
MAX_WALKERS = 2**20
MAX_BUDGET = 2**26
ALGORITHMS = ("stepswarm", "fmc")
HISTORIES = ("pruned", "full")
# The parts that `without` can turn off. Each can be named by its key or by its value.
PARTS = {
    "cloning": "cloning",
    "standardizing": "standardizing",
    "archive": "banking",
    "closing": "closing",
    "warm_start": "keeping",
    "long_horizon": "scouting",
    "whole_episodes": "whole_episodes",
    "shield": "shield",
    "tie_break": "homing",
    "optimisation": "polishing",
    "throttling": "resting",
    "table": "pooling",
    "reevaluation": "retrying",
    "actor": "actor",
    "critic": "critic",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Settings of a `Swarm`, a `StepSwarm` or a `StepSwarmAgent`. None leaves a size to the planner.

    Attributes:
        budget: The most simulated steps in one decision, or in one `Swarm`'s search.
        time_limit: The most seconds for one decision. With it, a seed no longer fixes the actions.
        horizon: The most steps that any walker gets ahead of the root, as where a forecast ends.
        replan_every: Search at one step in this many, and follow the last search in between.
        n_walkers: Walkers in the swarm.
        step_epochs: Rounds of moving and cloning. Giving it fixes the horizon of plans.
        root_model: "majority", "best", or a function (ballot, rng) that returns a walker's index.
        sampler: Draws actions and hold times: a `Sampler`, a `CMASampler`, "cma" or "cma_virtual_reward".
        accumulate_rewards: If false, a path's score is its last reward, and not their sum.
        minimize: Seek the lowest score.
        discount: The factor by which a reward shrinks for each step that it lies ahead.
        score_exponent: How strongly cloning favours a high score.
        distance_exponent: How strongly cloning favours being far from other walkers.
        cull: Before cloning, drop the walkers whose score is over one standard deviation below the mean.
        algorithm: "stepswarm", or "fmc" for the plain Fractal Monte Carlo of the paper.
        without: Parts of "stepswarm" to turn off, for ablations; see docs/algorithm.md.
        history: Record searches as a `Tree`: "full", or "pruned" of the branches that have died out.
    """

    budget: int | None = None
    time_limit: float | None = None
    horizon: int | None = None
    replan_every: int = 1
    n_walkers: int | None = None
    step_epochs: int | None = None
    root_model: str | RootModel = "majority"
    sampler: Sampler | AdaptiveSampler | str | None = None
    accumulate_rewards: bool = True
    minimize: bool = False
    discount: float = 1.0
    score_exponent: float = 1.0
    distance_exponent: float = 1.0
    cull: bool = False
    algorithm: str = "stepswarm"
    without: tuple[str, ...] = ()
    history: str | None = None

    def __post_init__(self) -> None:
        for name, maximum in (
            ("budget", MAX_BUDGET),
            ("horizon", MAX_BUDGET),
            ("n_walkers", MAX_WALKERS),
            ("step_epochs", MAX_BUDGET),
        ):
            if getattr(self, name) is not None:
                self._set(name, check_integer(name, getattr(self, name), minimum=1, maximum=maximum))
        self._set("replan_every", check_integer("replan_every", self.replan_every, minimum=1))
        if self.time_limit is not None:
            self._set("time_limit", check_real("time_limit", self.time_limit, minimum=1e-6))
        if self.least_budget > (self.budget or MAX_BUDGET):
            raise UserValueError(
                f"n_walkers x step_epochs needs at least {self.least_budget:,} simulated steps, but budget "
                + (f"is {self.budget:,}" if self.budget else f"can be at most {MAX_BUDGET:,}")
            )
        for name in ("accumulate_rewards", "minimize", "cull"):
            self._set(name, check_flag(name, getattr(self, name)))
        for name, limit in (("discount", 1), ("score_exponent", 1000), ("distance_exponent", 1000)):
            self._set(name, check_real(name, getattr(self, name), minimum=0, maximum=limit))
        if not callable(self.root_model):
            _check_choice("root_model", self.root_model, tuple(ROOT_MODELS))
        self._set("sampler", read_sampler(self.sampler))
        _check_choice("algorithm", self.algorithm, ALGORITHMS)
        if self.history is not None:
            _check_choice("history", self.history, HISTORIES)
        self._set("without", (*self.without,) if isinstance(self.without, (tuple, list)) else (self.without,))
        for part in self.without:
            _check_choice("each of without", part, tuple(dict.fromkeys([*PARTS, *PARTS.values()])))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """As `Settings(**keywords)`, with a suggestion for a misspelt name."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in keywords.keys() - names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(names)}"
            raise UserTypeError(f"unknown setting {name!r}: {hint}")
        return cls(**keywords)

    @property
    def least_budget(self) -> int:
        """One step for each walker in each epoch."""
        return (self.n_walkers or 1) * (self.step_epochs or 1)

    @property
    def is_shaped(self) -> bool:
        """Whether the user has given the swarm's width or depth."""
        return not (self.n_walkers is self.step_epochs is None)

    @property
    def sign(self) -> float:
        """The factor that turns a reward into a score, of which more is always better."""
        return -1.0 if self.minimize else 1.0

    @property
    def own_discount(self) -> float:
        """The user's, without the faint one that only breaks ties."""
        return self.discount if self.discount < MAX_DISCOUNT else 1.0

    def worth(self, rewards: Floats) -> Any:
        """(...) the return of `rewards` (steps, ...), with its own sign and only the user's discount."""
        if (discount := self.own_discount) < 1:
            rewards = (rewards.T * discount ** np.arange(len(rewards))).T
        return rewards.sum(axis=0) if self.accumulate_rewards else rewards[-1]

    def uses(self, part: str) -> bool:
        """Whether one of the algorithm's named parts is on."""
        is_off = part in self.without or PARTS[part] in self.without
        return not is_off and (self.algorithm != "fmc" or part == "cloning")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UserValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
