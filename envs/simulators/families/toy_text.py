"""Toy-text envs that no table describes: wrapped ones, the fickle Taxi, and Blackjack."""

from functools import partial
from typing import Any

from gymnasium.envs import toy_text
from gymnasium.envs.toy_text.blackjack import draw_card

from stepswarm.envs.simulators.base import Env
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.serializer import Serializer
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.envs.tabular.table import copy_toy_text

IN_TAXI = 4
FACE_DOWN = 0


class GridEngine(Engine):
    """Keeps the large table `P` out of snapshots. Its state is a count of the user's edits to the table."""

    attributes: tuple[str, ...] = ("P",)
    irrelevant = ("lastaction", "taxi_orientation")
    is_opaque = False
    _outcomes: Any = None
    _edits = 0

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        # A subclass might write to the table as it steps.
        return type(wrapped.unwrapped) in (toy_text.FrozenLakeEnv, toy_text.CliffWalkingEnv)

    def is_reset(self, real: Any) -> bool:
        return hasattr(real, "s")

    def attach(self, real: Any, env: Any, serializer: Serializer) -> None:
        if self._outcomes != real.P:
            self._outcomes = copy_toy_text(real.P)
            self._edits = self._edits + 1
        env.P = self._outcomes

    def save(self, env: Any) -> Any:
        return self._edits


class TaxiEngine(GridEngine):
    """Whether the passenger is fickle is drawn at reset, and shows only on the first move with them.

    In our copy `fickle_step` means that this move is still to come, and the draw is made when it does.
    """

    name = "taxi"
    hidden = ("fickle_step",)
    _revealed = False

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return type(wrapped.unwrapped) is toy_text.TaxiEnv and "step" not in vars(wrapped.unwrapped)

    def conceal(self, env: Any) -> dict[str, str]:
        row, column, passenger, _ = env.decode(env.s)
        under_way = passenger == IN_TAXI and (row, column) not in env.locs
        self._revealed = under_way or (self._revealed and env.lastaction is not None)
        env.fickle_step = bool(env.fickle_passenger) and not self._revealed
        env.step = partial(_step_taxi, env)
        return {"fickle_step": "drawn when it shows"} if env.fickle_passenger else {}

    def action_mask(self, env: Any) -> Any:
        return env.action_mask(env.s)


def _step_taxi(env: Any, action: int) -> Any:
    pending = env.fickle_step
    before = env.decode(env.s)
    env.fickle_step = pending and env.np_random.random() < env.fickle_probability
    result = toy_text.TaxiEnv.step(env, action)  # type: ignore[no-untyped-call]
    env.fickle_step = pending and not (before[2] == IN_TAXI and env.decode(env.s)[:2] != before[:2])
    return result


class BlackjackEngine(Engine):
    """The dealer's face-down card is drawn anew for each step. The deck is infinite, so that is exact."""

    name = "blackjack"
    hidden = ("dealer",)
    resets = False

    @classmethod
    def applies(cls, wrapped: Env) -> bool:
        return isinstance(wrapped.unwrapped, toy_text.BlackjackEnv) and "step" not in vars(wrapped.unwrapped)

    def is_reset(self, real: Any) -> bool:
        return hasattr(real, "dealer")

    def conceal(self, env: Any) -> dict[str, str]:
        env.dealer = [env.dealer[0], FACE_DOWN]
        env.step = partial(_step_blackjack, env)
        return {"dealer": "the face-down card is drawn when it shows"}


def _step_blackjack(env: Any, action: int) -> Any:
    env.dealer[1] = draw_card(env.np_random)  # type: ignore[no-untyped-call]
    result = type(env).step(env, action)
    env.dealer[1] = FACE_DOWN
    # The order of the cards does not matter, and without it more hands pool.
    env.player.sort()
    return result


class GridSimulator(GeneralSimulator):
    engine_class = GridEngine


class TaxiSimulator(GeneralSimulator):
    engine_class = TaxiEngine


class BlackjackSimulator(GeneralSimulator):
    engine_class = BlackjackEngine
