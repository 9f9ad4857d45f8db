"""A whole private env, for an agent that learns from episodes of its own."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.general.dice import Dice
from stepswarm.envs.simulators.general.freezer import Freezer
from stepswarm.envs.simulators.general.outside import outside_values
from stepswarm.envs.simulators.wrappers import is_onlooker, read_stack


@contextmanager
def private_copy(env: Env) -> Iterator[Env]:
    """A copy that neither renders nor records. Until the block ends, global generators are lent to it."""
    *wrappers, top = map(copy.copy, (layer for layer in read_stack(env).layers if not is_onlooker(layer)))
    vars(top)["render_mode"] = None
    for wrapper in reversed(wrappers):
        wrapper.env, top = top, wrapper
    dice = Dice()
    dice.borrow(value for _, _, value in outside_values(read_stack(env).simulated))
    freezer = Freezer(dice, copies_functions=True)
    try:
        private: Env = freezer.thaw(freezer.freeze(top))
    except Exception as error:  # An object's own pickling code may raise anything.
        raise SimulatorError(f"the env cannot be copied for training: {error}") from error
    with dice.batch(0.5, watch=False):
        yield private
