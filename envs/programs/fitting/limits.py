"""The simpler formulas that result where a constant runs towards 0, 1 or infinity.

    x + c, x * c, x ** c  ->  x           at c = 0 or 1
    x ** c                ->  ln x + b    as c goes to 0
    (x + b) ** c          ->  exp(a x)    as b and c go to infinity
    exp(c x)              ->  x + b       as c goes to 0

A fit only creeps towards such a limit, with constants that nearly cancel, and no fit reaches the last three.
"""

from collections.abc import Collection, Iterator

from stepswarm.envs.programs.fitting.units import FRESH, is_free
from stepswarm.envs.programs.listing import Builder, Instruction, Listing, Operand
from stepswarm.envs.programs.operations import Operation


def limits(listing: Listing, names: Collection[str]) -> Iterator[Listing]:
    """`listing` with one instruction at a limit, in each way that the operations `names` allow."""
    for instruction in listing.instructions:
        name, (first, *rest) = instruction.operation.name, instruction.operands
        if name == "exp":
            chains = [["add"]]
        elif isinstance(first, int) and any(map(is_free, rest)):
            chains = [[], ["log", "add"], ["exp"]] if name == "power" else [[]]
        else:
            continue
        for chain in chains:
            if all(each in names for each in chain):
                yield _replaced(listing, instruction, chain)


def _replaced(listing: Listing, instruction: Instruction, chain: list[str]) -> Listing:
    """In place of `instruction`, its first operand goes through the operations `chain`."""
    builder, remaining = Builder(listing.n_columns), iter(listing.instructions)

    def write(operation: Operation, *operands: Operand) -> Operand:
        if next(remaining) is not instruction:
            return builder.write(operation, *operands)
        result = operands[0]
        for name in chain:
            result = builder.write(name, result, FRESH) if name == "add" else builder.write(name, result)
        return result

    return builder.finish(builder.copy(listing, write))
