"""What a user gives as `policy=` or `value=`, as plain functions: a trained model has to be taken apart."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from stepswarm.agents.adapters import REMEDY, Adapter
from stepswarm.agents.feedback_policy import FeedbackPolicy
from stepswarm.agents.trained import Pipeline, Trained, check_spaces, is_model, unpack
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.errors import UserTypeError
from stepswarm.planner.support.extras import import_extra


def read_advice(policy: Any, value: Any, env: Env) -> tuple[Any, Any]:
    """Functions for `policy=` and `value=`. A model as the policy gives its critic too, if none is given."""
    actor = Predictor(policy, env, acts=True) if _predicts(policy) else policy
    critic = Predictor(value, env, acts=False) if _predicts(value) else value
    if isinstance(critic, Predictor) and not critic.has_critic:
        raise UserTypeError(f"value must be a function, or a model with a critic, not {value!r}")
    critic = actor if critic is None and isinstance(actor, Predictor) and actor.has_critic else critic
    return actor.act if isinstance(actor, Predictor) else actor, critic.value if isinstance(
        critic, Predictor
    ) else critic


def _predicts(advice: Any) -> bool:
    return isinstance(advice, Trained) or hasattr(advice, "predict")


def _check_bounds(model: Any, needed: spaces.Space[Any]) -> None:
    """Other bounds than the env's are all that shows of a `RescaleAction` that a loaded model has lost."""
    own = getattr(model, "action_space", None)
    if not (isinstance(own, spaces.Box) and isinstance(needed, spaces.Box)):
        return
    if not np.allclose([own.low.ravel(), own.high.ravel()], [needed.low.ravel(), needed.high.ravel()]):
        raise NotApplicableError(
            f"the model's action_space is {own}, but the env's is {needed}. {REMEDY} If its actions are "
            "right as they are, give a function that calls its predict()."
        )


def _batched(method: Any) -> Any:
    method.batched = True
    return method


class Predictor:
    """The actions and values of an object with Stable-Baselines3's `predict`, for a batch of observations.

    Args:
        acts: False if only its values are wanted.
    """

    def __init__(self, model: Any, env: Env, *, acts: bool) -> None:
        model = Trained(model) if is_model(model) else model
        layers = model.layers if isinstance(model, Trained) else []
        model, stages = unpack(model)
        if isinstance(model, FeedbackPolicy) and model.has_clock:
            model = model.without_clock()  # A walker has no count of steps to give it.
        self._model, self._network = model, getattr(model, "policy", model)
        if hasattr(self._network, "lstm_actor") or any(stage.name == "VecFrameStack" for stage in stages):
            raise NotApplicableError(
                "policy must depend on the present observation alone, but this model has a memory. To stack "
                "frames, train it under Gymnasium's FrameStackObservation, and plan under that too."
            )
        if getattr(model, "has_memory", False):
            raise NotApplicableError(
                "policy must depend on the present observation alone, but this one has a memory. To plan "
                "with it, save() the agent that learnt it, and give that file as load=."
            )
        self._adapter = adapter = Adapter(layers, env, acts)
        self._pipeline = Pipeline(stages, adapter.observation_space)
        check_spaces(model, adapter.action_space if acts else None, self._pipeline)
        if acts:
            _check_bounds(model, adapter.action_space)
        self.has_critic = any(hasattr(self._network, name) for name in ("predict_values", "q_net", "critic"))
        # Under `VecNormalize`, a critic has learnt the values of scaled rewards.
        scalings = [stage.attributes for stage in stages if stage.attributes.get("norm_reward")]
        self._unit = float(np.prod([np.sqrt(each["ret_rms"].var + each["epsilon"]) for each in scalings]))
        takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        # The env's masks are for its own actions.
        self._takes_masks = takes_masks and not adapter.changes_actions

    @_batched
    def act(self, observations: Any, action_masks: Any = None) -> Any:
        masks = {"action_masks": action_masks} if self._takes_masks and action_masks is not None else {}
        actions = self._model.predict(self._seen(observations), deterministic=True, **masks)[0]
        return self._adapter.actions(actions)

    @_batched
    def value(self, observations: Any) -> Any:
        network, torch = self._network, import_extra("torch", "sb3")
        network.set_training_mode(False)
        with torch.no_grad():
            seen = network.obs_to_tensor(self._seen(observations))[0]
            if hasattr(network, "predict_values"):
                values = network.predict_values(seen)
            elif hasattr(network, "q_net"):
                values = network.q_net(seen).max(dim=1).values
            else:
                # One tensor for each of its critics; or for TQC, one of quantiles.
                parts = network.critic(seen, network._predict(seen, deterministic=True))
                values = (
                    torch.cat(parts, dim=1).min(dim=1).values
                    if isinstance(parts, tuple)
                    else parts.mean(dim=(1, 2))
                )
        return self._unit * values.cpu().numpy()

    def _seen(self, observations: Any) -> Any:
        return self._pipeline.apply_to_batch(self._adapter.observations(observations))
