"""Small loops over rows, for the kernels that orthogonalise."""

from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.compiler import summing_kernel


@summing_kernel
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for row in range(len(first)):
        total += first[row] * second[row]
    return total


@summing_kernel
def remove(vector: Floats, direction: Floats) -> float:
    """Take the unit vector `direction` out of `vector`, and return how much of it there was."""
    amount = dot(vector, direction)
    for row in range(len(vector)):
        vector[row] -= amount * direction[row]
    return amount
