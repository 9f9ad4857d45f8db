"""Every tuned constant of the planner, by subject. Limits on memory stand beside the code that they guard."""

# Horizons
MAX_DISCOUNT = 1 - 1e-6  # Of two equal rewards the sooner must win, or a goal could be put off for ever.
STRIDE = 4  # Steps between two rounds of cloning, so that an action has time to show its effect.
FAR_FACTOR = 3  # The far horizon, in near ones: enough for a swing back before a climb.
CYCLE_SECONDS = 1.1  # Where a step has a duration, the horizon covers a stride or two of a gait.
HOLD_SECONDS = 0.11  # A joint that is driven one way for longer is mostly at its stop.
FMC_LONGEST_HOLD = 16  # Plain Fractal Monte Carlo has no horizon to derive one from.
ENDLESS_STEPS = 1000  # How far a run goes in an episode with no time limit.

# Walkers
FEWEST_EPISODE_WALKERS = 16  # Rather than go on with fewer, one long search stops short of the episode's end.
ISLAND_WALKERS = 2048  # Past this, more walkers in one population mostly cost time.
OVERSHOOT = 1 / 3  # Draws pass a Box's range by this share and are clipped, as good controls often saturate.
TIME_SHARE = 0.8  # Of `time_limit`, what a search is sized to fill, since speed varies.

# Groups that clone among themselves: a share of the walkers, and the exponents of score and of distance.
LEADER = (0, 0, 0)  # One walker replays the warm start unchanged.
FOLLOWERS = ((1, 0, 0), (1, 2, 0.5))  # Edits that pay late need no selection; small gains need much.
EXPLORERS = ((1, 0, 1), (1, 1, 1))  # Where effort costs and the goal is far, score keeps walkers at home.
POLICY_FOLLOWERS = (1, 0, 0)  # A policy's rollouts are judged whole.
GRAPH_GROUPS = ((1, 2, 0), (1, 0, 0))  # One clones towards rare states; one samples the greedy policy.

# Warm start
SMALLEST_NUDGE, MOST_EDITS = 0.01, 3  # Finer changes are left to polishing, and coarser to fresh draws.
STRETCH, EXTRA_STEPS = 1.1, 4  # A variation of a plan that ends may need a little longer to get there.
TOLERATED_SHORTFALL = 0.05  # Of a plan's predicted rewards. Losing more brings the next search forward.

# Scouting
SCOUT_EVERY, SCOUT_SHARE = 4, 0.75  # A far search needs most of a budget, so few decisions can have one.
REACHES = (1, 1, 2)  # In far horizons, in turn: a small budget's is too short for some payoffs.
POLISHES_BEFORE_SCOUTING = 2  # A rough near plan would lose to a far one that is no better.

# Polishing
POLISH_SHARE = 0.75  # Selection alone sets continuous actions so slowly that it gets the smaller part.
WINDOWS = (6, 24, None)  # In turn: short ones settle quickly, and the whole plan sees what they cost later.
RANDOM_WINDOW = 16  # Further on, an open-loop plan says little about a random system.
FEWEST_VARIATIONS, MOST_GENERATIONS = 12, 4  # Fewer give no direction; the next decision goes on anyway.
SURVIVAL_STEPS = 4  # Credited for each step that a gait lasts. With fewer, Hopper falls sooner.
FIRST_SCALE = 0.35  # Of half an action's range: wide enough to leave a poor plan.
ELITE_SHARE = 0.25  # Variations that move the mean. It is half of CMA-ES's, as there are few generations.
RANKED_AMONG = 128  # Vector instructions rank a variation among so many faster than a sort does.
SHRINKS, LEAPS = (0.3, 0.6, 1.0), (1.0, 2.0, 4.0)  # A line search: towards the centre, then along the move.

# Resting
CALM_TOLERANCE = 1e-4  # Of the spread of scores. A smaller change is not worth a full search.
CALM_BEFORE_REST, FULL_EVERY = 3, 6  # Each window of polishing has its turn first, and again now and then.
LIGHT_SHARE, FEWEST_LIGHT_WALKERS = 1 / 16, 32  # Enough to notice a disturbance.

# Retrying
SEARCH_SHARE, PLAN_RACE_SHARE = 0.4, 0.15  # The rest goes on first actions, as only one of those is played.
RIVAL_PLANS, RIVAL_ACTIONS = 4, 8  # With more, each gets too few rollouts.
MOST_TRIES = 1024  # For each plan in each round, so that a clear race ends soon.
STEPS_AFTER_CHANCE, CLEAR_CUT = 16, 3  # Later differences are drift, unless this many deviations from 0.

# Pooling
TRIAL_SHARE = 0.25  # Of the first budget, to learn whether states repeat; the rest can still find a plan.
MOST_DISCOVERIES = 0.4  # If more of the explorers' steps find a new state, a table pools too little.
GREED = 0.8  # The chance that a follower takes the best known action, so that its rivals are sampled too.
CURIOSITY = 1e-3  # Of the largest reward: an untried action wins ties, and no more.
