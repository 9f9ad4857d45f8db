"""How often the default agent makes the right choice between a sure 1 and a gamble."""

import itertools
from collections.abc import Sequence

import numpy as np

from stepswarm.agents import StepSwarmAgent
from stepswarm.agents.evaluation.reports.tables import format_table
from stepswarm.scripts.benchmarks.gamble import GAMBLE, SURE, Gamble
from stepswarm.scripts.benchmarks.shared import Trial, option_parser, run_all, seeds

ODDS = (0.3, 0.7)


def share_right(trial: Trial) -> float:
    """The share of choices that have the higher expected payoff."""
    env, choices = Gamble(**trial.keywords), []
    for seed in trial.seeds:
        # A compiled step would leave the drift out of its keys, and so its states would always repeat.
        agent = StepSwarmAgent(env, seed=seed, simulator="copy", **trial.settings)
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            # The steps spent waiting need no plan.
            if env.choosing:
                choices.append(agent.act(observation))
            observation, _, over, _, _ = env.step(choices[-1])
    return float(np.mean(np.equal(choices, GAMBLE if 20 * env.odds - 10 > 1 else SURE)))


def main(argv: Sequence[str] | None = None) -> None:
    options = option_parser(__doc__).parse_args(argv)
    cases = list(itertools.product((False, True), (0, 5)))
    trials = [
        Trial("Gamble-v0", seeds(options, 10), keywords={"odds": odds, "drift": drift, "delay": delay})
        for drift, delay in cases
        for odds in ODDS
    ]
    shares = iter(run_all(share_right, trials, options.jobs))
    rows = [
        ["never repeats" if drift else "repeats", str(delay), *(f"{next(shares):.1%}" for _ in ODDS)]
        for drift, delay in cases
    ]
    print(format_table(["State", "Delay", "Takes the 1 at odds 0.3", "Gambles at odds 0.7"], rows))


if __name__ == "__main__":
    main()
