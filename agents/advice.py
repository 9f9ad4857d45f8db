"""What a user gives as `policy=` or `value=`, as plain functions: a trained model has to be taken apart."""

import inspect
from typing import Any

import numpy as np

from stepswarm.agents.trained import Pipeline, Trained, check_spaces, unpack
from stepswarm.envs.simulators.base import Env
from stepswarm.planner.support.checks import NotApplicableError
from stepswarm.planner.support.extras import import_extra


def read_advice(policy: Any, value: Any, env: Env) -> tuple[Any, Any]:
    """Functions for `policy=` and `value=`. A model as the policy gives its critic too, if none is given."""
    actor, critic = (
        Predictor(each, env) if isinstance(each, Trained) or hasattr(each, "predict") else each
        for each in (policy, value)
    )
    if isinstance(critic, Predictor) and not critic.has_critic:
        raise TypeError(f"value must be a function, or a model with a critic, not {value!r}")
    critic = actor if critic is None and isinstance(actor, Predictor) and actor.has_critic else critic
    return actor.act if isinstance(actor, Predictor) else actor, critic.value if isinstance(
        critic, Predictor
    ) else critic


def _batched(method: Any) -> Any:
    method.batched = True
    return method


class Predictor:
    """The actions and values of an object with Stable-Baselines3's `predict`, for a batch of observations."""

    def __init__(self, model: Any, env: Env) -> None:
        model, stages = unpack(model)
        self._model, self._network = model, getattr(model, "policy", model)
        if hasattr(self._network, "lstm_actor") or any(stage.name == "VecFrameStack" for stage in stages):
            raise NotApplicableError(
                "policy must depend on the present observation alone, but this model has a memory. To stack "
                "frames, train it under Gymnasium's FrameStackObservation, and plan under that too."
            )
        self._pipeline = Pipeline(stages, env.observation_space)
        check_spaces(model, env, self._pipeline)
        self.has_critic = any(hasattr(self._network, name) for name in ("predict_values", "q_net", "critic"))
        # Under `VecNormalize`, a critic has learnt the values of scaled rewards.
        scalings = [stage.attributes for stage in stages if stage.attributes.get("norm_reward")]
        self._unit = float(np.prod([np.sqrt(each["ret_rms"].var + each["epsilon"]) for each in scalings]))
        self._takes_masks = "action_masks" in inspect.signature(model.predict).parameters

    @_batched
    def act(self, observations: Any, action_masks: Any = None) -> Any:
        masks = {"action_masks": action_masks} if self._takes_masks and action_masks is not None else {}
        return self._model.predict(self._pipeline.apply_to_batch(observations), deterministic=True, **masks)[
            0
        ]

    @_batched
    def value(self, observations: Any) -> Any:
        network, torch = self._network, import_extra("torch", "sb3")
        network.set_training_mode(False)
        with torch.no_grad():
            seen = network.obs_to_tensor(self._pipeline.apply_to_batch(observations))[0]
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
