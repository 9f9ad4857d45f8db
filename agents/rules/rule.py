"""A finished rule: it acts, prints, and can be saved and exported. Its JSON has format version 1."""

import copy
import json
import os
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.feedback_policy import FeedbackPolicy
from stepswarm.agents.knowledge import check_spaces, declares_masks, describe_spaces
from stepswarm.agents.performance import Performance
from stepswarm.agents.rules.formulas import Formulas, count_operations
from stepswarm.envs.files import write_file
from stepswarm.envs.inspection.wrappers import sampling_space
from stepswarm.envs.programs import Program
from stepswarm.envs.programs.export import formulas as exports
from stepswarm.envs.programs.export import saving
from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.features import listed_positions
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.errors import UserValueError
from stepswarm.planner.toolkit import Feedback

FORMAT, VERSION = "stepswarm-rule", 1
MAX_FEATURES = 256
MAX_OPERATIONS = 200


def number_names(name: str, space: spaces.Space[Any]) -> list[str]:
    """For the numbers of a member of `space`, in its order: a dict's keys, with an index for an array."""
    if isinstance(space, spaces.Dict):
        return [each for key, part in space.items() for each in number_names(str(key), part)]
    if isinstance(space, spaces.Tuple):
        return [each for place, part in enumerate(space) for each in number_names(f"{name}_{place}", part)]
    size = int(np.prod(space.shape or ()))
    return [name] if size == 1 else [f"{name}_{place}" for place in range(size)]


def feature_names(space: spaces.Space[Any], given: Sequence[str] | None) -> list[str]:
    """In the order in which a policy reads an observation's numbers. Those `given` are in that of `space`."""
    names = number_names("obs", space)
    if len(names) > MAX_FEATURES:
        raise UserValueError(
            f"a rule reads at most {MAX_FEATURES} numbers, and an observation has {len(names):,}"
        )
    if given is None and len(set(names)) < len(names):
        names = [f"{name}_{place}" for place, name in enumerate(names)]
    if given is not None:
        is_text = not isinstance(given, str) and all(isinstance(name, str) and name for name in given)
        if not (is_text and len(set(given)) == len(given) == len(names)):
            raise UserValueError(f"names must be {len(names)} different texts, one for each of {names}")
        names = list(given)
    return [names[place] for place in listed_positions(copy.deepcopy(space).sample())]


class Rule(FeedbackPolicy):
    """A formula for each number of the action, or a score for each choice. `to_rule()` makes one.

    A quantity is clipped to its bounds, and rounded if it is whole. The best choice that is allowed is taken.

    Attributes:
        network_performance: That of the network which it imitates, on the same simulator.
    """

    _controller: Formulas

    def __init__(
        self,
        feedback: Feedback,
        observations: spaces.Space[Any],
        constraints: Any,
        performance: Performance | None,
        network_performance: Performance | None,
        has_masks: bool = False,
    ) -> None:
        super().__init__(feedback, observations, constraints, performance, has_masks)
        self.network_performance = network_performance

    @property
    def programs(self) -> tuple[Program, ...]:
        """One for each number of the action. One with classes gives their scores as its logits."""
        return self._controller.programs

    @property
    def n_operations(self) -> int:
        """The arithmetic operations in its longest formula."""
        return max(map(count_operations, self.programs))

    def __str__(self) -> str:
        """The formulas. This needs SymPy."""
        codec = self._codec
        lines = []
        for column, program in enumerate(self.programs):
            formulas = exports.to_text(program._listing, program._weights, program.columns)
            if program.classes is None:
                rounding = ", rounded" * bool(codec.whole[column])
                bounds = f"within {codec.low[column]:g} to {codec.high[column]:g}{rounding}"
                lines.append(f"{program.target} = {formulas[0]}  ({bounds})")
            else:
                lines.append(f"{program.target} = the choice with the highest score")
                lines += [f"  {label}: {each}" for label, each in zip(program.classes, formulas, strict=True)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Rule of {len(self.programs)} formula(s), each of at most {self.n_operations} operations>"

    def to_sympy(self) -> dict[str, Any]:
        """By the name of each number: its expression before clipping, or a list of its choices' scores."""
        return {program.target: program.to_sympy() for program in self.programs}

    def to_latex(self) -> str:
        """An `aligned` block, for math mode."""
        lines = [
            f"{exports.latex_text(each.target)} &{'=' if each.classes is None else ':'} {each.to_latex()}"
            for each in self.programs
        ]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def to_python(self) -> str:
        """The source of a function `rule`, from a flat observation to a flat action. It needs only NumPy."""
        codec = self._codec
        order = self._flat_order("the source")
        parts = ["import numpy as np\n"]
        numbers = []
        for column, program in enumerate(self.programs):
            function = f"formula_{column}"
            parts.append(
                exports.python_function(
                    function, program._listing, program._weights, program.columns, program.classes
                )
            )
            arguments = ", ".join(f"numbers[{order[place]}]" for place in program._listing.used_columns)
            value = f"np.nan_to_num({function}({arguments}))"
            if program.classes is None:
                value = f"np.clip({value}, {_literal(codec.low[column])}, {_literal(codec.high[column])})"
                numbers.append(f"np.rint({value})," if codec.whole[column] else f"{value},")
            else:
                numbers.append(f"{list(program.classes)}[{value}.argmax()],")
        body = textwrap.indent("\n".join(numbers), 8 * " ")
        head = "def rule(observation):\n    numbers = np.ravel(observation)\n"
        parts.append(f"{head}    return np.array([\n{body}\n    ])\n")
        return "\n\n".join(parts)

    def to_torch(self) -> Any:
        """A float64 module from flat observations (..., numbers) to flat actions. It can be trained."""
        order = self._flat_order("a module")
        modules = [program.to_torch() for program in self.programs]
        from stepswarm.agents.policy_module import RuleModule

        return RuleModule(self._feedback, modules, order)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON. Any `constraints` are code, so `load` has to be given them again."""
        measured = {"performance": self.performance, "network_performance": self.network_performance}
        document = {
            "format": FORMAT,
            "version": VERSION,
            "spaces": describe_spaces(self._observations, self._codec.space),
            "is_constrained": self._constraints is not None,
            "has_masks": self.has_masks,
            "programs": [each._document() for each in self.programs],
            **{name: each and each._asdict() for name, each in measured.items()},
        }
        write_file(path, json.dumps(document, indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Env, *, constraints: Any = None) -> "Rule":
        """Read a saved rule, for an `env` with the same spaces."""
        codec = ActionCodec(sampling_space(env))
        with saving.opened(path, "rule", FORMAT, VERSION) as document:
            check_spaces(document["spaces"], describe_spaces(env.observation_space, codec.space))
            if document["is_constrained"] and constraints is None:
                raise UserValueError("it was made under constraints: give them again")
            programs = [Program(*saving.from_document(each, {})) for each in document["programs"]]
            n_features = len(feature_names(env.observation_space, None))
            if [len(each.columns) for each in programs] != [n_features] * codec.width:
                raise UserValueError(f"it must have {codec.width} programs of {n_features} columns")
            measured = (document[name] for name in ("performance", "network_performance"))
            own, network = (each and Performance(**each) for each in measured)
            feedback = Feedback(Formulas(programs), None, codec)
            has_masks = bool(document.get("has_masks")) or declares_masks(env)
            return cls(feedback, env.observation_space, constraints, own, network, has_masks)


def _literal(bound: float) -> str:
    return repr(float(bound)).replace("inf", "np.inf")
