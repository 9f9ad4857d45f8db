"""From what a user calls an agent to a way of building it, in any process."""

import dataclasses
import difflib
import glob
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepswarm.agents.base import Agent
from stepswarm.agents.baselines.learners.options import OptionsAgent
from stepswarm.agents.baselines.learners.q_learning import QLearningAgent
from stepswarm.agents.baselines.planners.cem import CEMAgent
from stepswarm.agents.baselines.planners.mcts import MCTSAgent
from stepswarm.agents.baselines.planners.model_based import ModelBasedAgent
from stepswarm.agents.baselines.planners.mppi import MPPIAgent
from stepswarm.agents.baselines.planners.rollout import RolloutAgent
from stepswarm.agents.baselines.planners.shooting import RandomShootingAgent
from stepswarm.agents.baselines.policy import PolicyAgent
from stepswarm.agents.baselines.random_agent import RandomAgent
from stepswarm.agents.baselines.value_iteration import ValueIterationAgent
from stepswarm.agents.evaluation.entries.copies import private_builder, private_keywords
from stepswarm.agents.evaluation.entries.envs import EnvEntry, read_envs
from stepswarm.agents.evaluation.entries.fingerprints import Digester
from stepswarm.agents.evaluation.entries.model_files import ModelFile
from stepswarm.agents.evaluation.entries.notation import describe, labelled, load, load_functions, split_call
from stepswarm.agents.evaluation.entries.policies import private_policy, reach_of
from stepswarm.agents.planning import PlanningAgent
from stepswarm.agents.swarm_agent import StepSwarmAgent
from stepswarm.agents.trained import Trained, is_model
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.choice import REGISTERED
from stepswarm.planner import Settings
from stepswarm.planner.support.checks import check_integer
from stepswarm.planner.support.errors import UserTypeError, UserValueError

AGENTS: dict[str, tuple[Any, str]] = {
    "stepswarm": (StepSwarmAgent, "the swarm planner"),
    "fmc": (partial(StepSwarmAgent, algorithm="fmc"), "plain Fractal Monte Carlo, as in the paper"),
    "shooting": (RandomShootingAgent, "the best of many random action sequences"),
    "cem": (CEMAgent, "the cross-entropy method, as in iCEM"),
    "mppi": (MPPIAgent, "model predictive path integral control"),
    "mcts": (MCTSAgent, "Monte Carlo tree search (UCT)"),
    "rollout": (RolloutAgent, "one step of lookahead on a given policy, by rollouts"),
    "model-based": (ModelBasedAgent, "value iteration on a table that is estimated from samples"),
    "value-iteration": (ValueIterationAgent, "the exact optimum, for an env with a table"),
    "q-learning": (QLearningAgent, "tabular Q-learning with replay, trained first"),
    "options": (OptionsAgent, "a hierarchy of subgoals, for mazes; trained first"),
    "random": (RandomAgent, "uniformly random actions"),
}
ANY_SETTING = "**"
ADVISERS = {"policy", "value"}
COMPANIONS = {"twin": "sync", "prepare": "load"}  # A comparison's own settings, for agents that take these.


@dataclass(frozen=True)
class AgentEntry:
    """A name, a builder, a policy or a list of policies, with its settings.

    Attributes:
        models: The policies that the source stands for, if it is no builder.
        twin: The env that the setting of that name stands for.
    """

    source: Any
    settings: dict[str, Any]
    models: tuple[Any, ...] = ()
    twin: EnvEntry | None = None

    @classmethod
    def read(cls, source: Any) -> "AgentEntry":
        is_file = isinstance(source, os.PathLike) or str(source).lower().endswith(".zip")
        name, settings = split_call(source) if isinstance(source, str) and not is_file else (source, {})
        found = _look_up(os.fspath(name)) if isinstance(name, (str, os.PathLike)) else name
        if isinstance(found, Agent):
            raise UserTypeError(
                f"each episode gets a new agent, so give the class {type(found).__name__}, not an instance"
            )
        if inspect.isclass(found) or (not hasattr(found, "predict") and _parameters(found)[:1] == ["env"]):
            return cls(name, settings)
        models: list[Any] = []
        for each in found if isinstance(found, (list, tuple)) and found else [found]:
            if isinstance(each, (str, os.PathLike)):
                models += cls.read(each).models or [None]
            else:
                models.append(Trained(each) if is_model(each) else each)
        if not all(
            isinstance(each, (Trained, ModelFile)) or callable(each) or hasattr(each, "predict")
            for each in models
        ):
            raise UserTypeError(f"{source!r} is not an agent class, a function, or an object with predict()")
        return cls(name, settings, tuple(models))

    def __reduce__(self) -> Any:
        # A model in `source` would take its whole training env to each worker.
        return AgentEntry, (None if self.models else self.source, self.settings, self.models, self.twin)

    def builder(self) -> Any:
        """What to call with an env."""
        if self.models:
            return PolicyAgent
        return _look_up(self.source) if isinstance(self.source, str) else self.source

    def takes(self, setting: str) -> bool:
        if self.models and setting == "policy":
            return False
        return not {COMPANIONS.get(setting, setting), ANY_SETTING}.isdisjoint(_setting_names(self.builder()))

    @contextmanager
    def built(
        self, plant: EnvEntry, env: Env, seed: int, budget: int | None, number: int = 0
    ) -> Iterator[Any]:
        """A new agent for `plant`'s `env`, closed afterwards. `number` chooses among the `models`."""
        given = {"seed": seed} if self.takes("seed") else {}
        given |= ({} if budget is None else {"budget": budget}) | load_functions(self.settings)
        given = {name: value for name, value in given.items() if name not in COMPANIONS}
        given |= private_keywords({name: value for name, value in given.items() if name not in ADVISERS})
        with ExitStack() as stack:
            if given.get("sync") is not None:
                env = stack.enter_context(closing(_make_twin(self.twin or plant, env, seed)))
            for name in sorted(given.keys() & ADVISERS):
                if isinstance(adviser := given[name], ModelFile):
                    given[name] = adviser.policy(env)
                elif adviser is not None and not is_model(adviser):
                    given[name] = stack.enter_context(private_policy(adviser, seed))
            if not self.models:
                agent = private_builder(self.builder())(env, **given)
                agent = agent if hasattr(agent, "act") else _play_policy(env, agent, {})
            elif isinstance(model := self.models[number % len(self.models)], (Trained, ModelFile)):
                agent = _play_policy(env, model.policy(env) if isinstance(model, ModelFile) else model, given)
            else:
                agent = _play_policy(env, stack.enter_context(private_policy(model, seed)), given)
            stack.callback(getattr(agent, "close", lambda: None))
            yield agent

    def is_planner(self) -> bool:
        """Whether it is one of our agents that search or solve, and so may have to compile."""
        kind = getattr(self.builder(), "func", self.builder())
        return isinstance(kind, type) and (
            (issubclass(kind, PlanningAgent) and self.is_ours()) or kind is ValueIterationAgent
        )

    def digests(self, digester: Digester) -> dict[str, bytes]:
        """Of its code, its weights and its settings, and of the files that those name."""
        subject = [self.models or self.builder(), load_functions(self.settings), *REGISTERED.values()]
        reach = reach_of(subject)
        digester.logs = reach.modified - reach.read
        found = {"agent": digester.digest(subject), **digester.code(reach)}
        found |= {} if self.twin is None else {"twin": self.twin.fingerprint().encode()}
        return found | digester.contents()

    def is_ours(self) -> bool:
        builder = self.builder()
        return str(getattr(builder, "func", builder).__module__).startswith("stepswarm.")

    def fixed_budget(self) -> int | None:
        budget: int | None = {**getattr(self.builder(), "keywords", {}), **self.settings}.get("budget")
        return budget

    def description(self) -> Any:
        return describe({"source": self.source, "settings": self.settings})


def read_agents(agents: Any, settings: Mapping[str, Any]) -> dict[str, AgentEntry]:
    """`settings` go to each agent that takes them; one called "label.setting" goes to that agent alone."""
    entries = {}
    for label, source in labelled("agents", agents).items():
        entries[label] = AgentEntry.read(source)
        for name in entries[label].settings:
            _require_setting(name, {label: entries[label]})
    # A setting for one agent is applied first, because the first value given stands.
    for key in sorted(settings, key=lambda key: "." not in key):
        target, _, name = key.rpartition(".")
        targets = {label: entries[label] for label in ([find_label(target, entries)] if target else entries)}
        _require_setting(name, targets)
        for entry in targets.values():
            if entry.takes(name):
                entry.settings.setdefault(name, settings[key])
    for entry in entries.values():
        if entry.settings.get("prepare") is not None:
            entry.settings["prepare"] = check_integer("prepare", entry.settings["prepare"], minimum=1)
    twins = {label: each.settings["twin"] for label, each in entries.items() if each.settings.get("twin")}
    if twins and not any(entries[label].settings.get("sync") for label in twins):
        raise UserValueError(
            "a twin needs sync, a function (twin, obs) that sets it from each observation (--sync)"
        )
    for label, twin in twins.items():
        entries[label] = dataclasses.replace(entries[label], twin=read_envs({label: twin}, {}, None)[label])
    return entries


def _make_twin(entry: EnvEntry, plant: Env, seed: int) -> Env:
    """It has the time limit of `plant`, and none of its draws."""
    limits = [each._max_episode_steps for each in read_stack(plant).limits]
    twin = dataclasses.replace(entry, max_steps=min(limits, default=None), first_seed=seed).make(seed)
    if twin.action_space != plant.action_space:
        twin.close()
        raise UserValueError(f"the twin's action space is {twin.action_space}, not {plant.action_space}")
    return twin


def find_label(name: str, entries: Mapping[str, Any]) -> str:
    for label in (name, *entries):
        if label in entries and _plain(label) == _plain(name):
            return label
    raise UserValueError(f"{name!r} is not one of the agents being compared: {', '.join(entries)}")


def _require_setting(name: str, entries: Mapping[str, AgentEntry]) -> None:
    if not any(entry.takes(name) for entry in entries.values()):
        known = sorted({known for entry in entries.values() for known in _setting_names(entry.builder())})
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(known)}"
        raise UserTypeError(f"unknown setting {name!r} for {', '.join(entries)}: {hint}")


def _plain(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _play_policy(env: Env, policy: Any, settings: dict[str, Any]) -> PolicyAgent:
    policy = Trained(policy) if is_model(policy) else policy
    return PolicyAgent(policy.dress(env) if isinstance(policy, Trained) else env, policy=policy, **settings)


def _look_up(name: str) -> Any:
    if name.lower().endswith(".zip"):
        return [
            ModelFile(path)
            for path in ([name] if os.path.exists(name) else sorted(glob.glob(name)) or [name])
        ]
    if ":" in name:
        return load("the agent", name)
    for known, (builder, _) in AGENTS.items():
        class_name = _plain(getattr(builder, "__name__", known))
        if _plain(name) in (_plain(known), class_name, class_name.removesuffix("agent")):
            return builder
    raise UserValueError(
        f"unknown agent {name!r}: choose from {', '.join(AGENTS)}, or give module:name or a .zip"
    )


def _parameters(function: Any) -> list[str]:
    if isinstance(function, partial) and inspect.isclass(function.func):
        return ["env"]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [ANY_SETTING if part.kind is part.VAR_KEYWORD else part.name for part in parameters]


def _setting_names(builder: Any) -> set[str]:
    """The keywords that `builder` takes. A class's `**options` are followed up to its bases."""
    if isinstance(builder, partial):
        return _setting_names(builder.func)
    if not inspect.isclass(builder):
        return set(_parameters(builder)[1:])
    names: set[str] = set()
    for kind in builder.__mro__[:-1]:
        if "__init__" in vars(kind):
            own = _parameters(vars(kind)["__init__"])[2:]
            if kind is StepSwarmAgent:
                own = [*own[:-1], *(field.name for field in dataclasses.fields(Settings))]
            names |= set(own)
            if ANY_SETTING not in own:
                return names if kind is Agent else names - {ANY_SETTING}
    return names
