"""gymnax envs whose steps and observations are more than `step_env` and the state tell."""

import jax.numpy as jnp
from gymnax.environments import environment, spaces


class Corridor(environment.Environment):
    """It pays 1 for action 1, and shows the last action."""

    default_params, name = environment.EnvParams(max_steps_in_episode=4), "Corridor"

    def observe(self, key, state, action, params):
        return jnp.array([state.time, 0 if action is None else action], jnp.float32)

    def reset_env(self, key, params):
        state = environment.EnvState(time=jnp.int32(0))
        return self.observe(key, state, None, params), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        return self.observe(key, state, action, params), state, 1.0 * action, jnp.bool_(False), {}

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 9, (2,))


class Tolled(Corridor):
    def step(self, key, state, action, params=None):
        observation, state, reward, *rest = super().step(key, state, action, params)
        return observation, state, reward - 3 * action, *rest


class Mirrored(Corridor):
    def step(self, key, state, action, params=None):
        observation, *rest = super().step(key, state, 1 - action, params)
        return 2 * observation, *rest


class Echoing(Corridor):
    """Its step shows what `observe` does not."""

    def step_env(self, key, state, action, params):
        observation, *rest = super().step_env(key, state, action, params)
        return observation + 5, *rest
