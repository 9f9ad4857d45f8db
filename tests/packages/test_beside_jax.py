"""The child process, once JAX has started its threads."""

import json
import warnings

import pytest

from copied_envs import Counter, play

jnp = pytest.importorskip("jax.numpy")
pytestmark = [pytest.mark.slow, pytest.mark.packages]


class Plain(Counter):
    def pay(self, action):
        return json.loads(json.dumps(action))


class Multiplying(Counter):
    def pay(self, action):
        return action * float((jnp.ones((200, 200)) @ jnp.ones((200, 200))).mean()) / 200


@pytest.mark.parametrize("kind", [Plain, Multiplying])
def test_an_env_is_played_with_no_warning_whether_or_not_it_uses_jax(kind):
    (jnp.ones((500, 500)) @ jnp.ones((500, 500))).block_until_ready()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert play(kind(), 3, budget=64) == [1, 1, 1]
    assert not [each for each in seen if "fork" in str(each.message)]
