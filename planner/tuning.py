"""Every tuned constant of the planner, by subject. Limits on memory stand beside the code that they guard."""

# Horizons
MAX_DISCOUNT = 1 - 1e-6  # Of two equal rewards the sooner must win, or a goal could be put off for ever.
STRIDE = 4  # Steps between two rounds of cloning, so that an action has time to show its effect.
FAR_FACTOR = 3  # The far horizon, in near ones: enough for a swing back before a climb.
CYCLE_SECONDS = 1.1  # Where a step has a duration, the horizon covers a stride or two of a gait.
HOLD_SECONDS = 0.11  # A joint that is driven one way for longer is mostly at its stop.
FMC_LONGEST_HOLD = 16  # Plain Fractal Monte Carlo has no horizon to derive one from.
ENDLESS_STEPS = 1000  # How far a run goes in an episode with no time limit.
PLAN_SCENARIOS = 200  # Behind a plan's bands, so that ten lie beyond each.

# Walkers
FEWEST_EPISODE_WALKERS = 16  # Rather than go on with fewer, one long search stops short of the episode's end.
ISLAND_WALKERS = 2048  # Past this, more walkers in one population mostly cost time.
OVERSHOOT = 1 / 3  # Draws pass a Box's range by this share and are clipped, as good controls often saturate.
TIME_SHARE = 0.8  # Of `time_limit`, what a search is sized to fill, since speed varies.

# Groups that clone among themselves: a share of the walkers, and the exponents of score and of distance.
LEADER = (0, 0, 0)  # One walker replays the warm start unchanged.
FOLLOWERS = ((1, 0, 0), (1, 2, 0.5))  # Edits that pay late need no selection; small gains need much.
EXPLORERS = ((1, 0, 1), (1, 1, 1))  # Where effort costs and the goal is far, score keeps walkers at home.
REORDERERS, MOVE_PARTS = (12, 0, 0), 2  # A new order is judged whole. A move spans about half of a plan.
POLICY_FOLLOWERS = (1, 0, 0)  # A policy's rollouts are judged whole.
GRAPH_GROUPS = ((1, 2, 0), (1, 0, 0))  # One clones towards rare states; one samples the greedy policy.

# Warm start
SMALLEST_NUDGE, MOST_EDITS = 0.01, 3  # Finer changes are left to polishing, and coarser to fresh draws.
STRETCH, EXTRA_STEPS = 1.1, 4  # A variation of a plan that ends may need a little longer to get there.
TOLERATED_SHORTFALL = 0.05  # Of a plan's predicted rewards. Losing more brings the next search forward.
FEWEST_ROUND_WALKERS, MASKED_ROUNDS = 48, 10  # Where paths end the episode, and the budget goes in rounds.
EXHAUSTING_DRAWS = 16  # For each possible path. With so many, none is left untried.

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

# Editing
START_LEVELS, SMALLEST_EDIT = 5, 0.004  # Plain actions that may start a plan; and a share of the range.
EDIT_GENERATIONS, MOST_EDITED, MOST_MERGED = 16, 192, 32  # Many small generations gain more than a few large.
LEAST_EDIT_SHARE = 0.03  # For each kind, so that one which has not gained lately is still tried.

# Quasi-Newton steps
EDIT_SHARE, DESCENT_SHARE = 0.5, 0.75  # Of what is to go on a plan, in turn; editing's is halved for descent.
DIFFERENCE, STEP_LENGTHS = 3e-5, (1, 2, 4, 0.5, 0.2, 0.05, 0.01)  # Of a number's range; and of a step.
FEWEST_ITERATIONS, MOST_FAILURES, LEAST_GAIN = 3, 1, 1e-6  # A step that gains a smaller share has failed.
FIRST_CURVATURE = 0.1  # Of that along the slope, which is among the highest.
OVERCORRECTION = 1.2  # Of the move that would just undo an excess cost, if that were linear.

# Resting
CALM_TOLERANCE = 1e-4  # Of the spread of scores. A smaller change is not worth a full search.
CALM_BEFORE_REST, FULL_EVERY = 3, 6  # Each window of polishing has its turn first, and again now and then.
LIGHT_SHARE, FEWEST_LIGHT_WALKERS = 1 / 16, 32  # Enough to notice a disturbance.

# Retrying
SEARCH_SHARE, PLAN_RACE_SHARE = 0.4, 0.15  # The rest goes on first actions, as only one of those is played.
RIVAL_PLANS, RIVAL_ACTIONS = 4, 8  # With more, each gets too few rollouts.
STEPS_AFTER_CHANCE, CLEAR_CUT = 16, 3  # Later differences are drift, unless this many deviations from 0.

# Pooling
TRIAL_SHARE = 0.25  # Of the first budget, to learn whether states repeat; the rest can still find a plan.
MOST_DISCOVERIES = 0.4  # If more of the explorers' steps find a new state, a table pools too little.
GREED = 0.8  # The chance that a follower takes the best known action, so that its rivals are sampled too.
CURIOSITY = 1e-3  # Of the largest reward: an untried action wins ties, and no more.
AMPLE_TRIES = 256  # Of the average action. With fewer, a policy that generalises may still be better.

# The scale of actions
SCALE_RATIO, SCALE_MARGIN = 4.0, 3.0  # Between two scales that are probed, and above the one asked for.
NARROWEST_GAIN = 1 / 3  # A range that would keep more of the Box than this is not worth the risk.
PROBE_EVERY, PROBE_SHARE = 16, 1 / 12  # Decisions, until the Box proves right; and the share of a budget.
WIDE_ACTION, FEW_SURVIVORS = 3, 0.2  # With fewer numbers, or more survivors, cloning finds the safe region.
SAFE_RATIO, OUTSIDE_LAG = 0.65, 5.0  # Between two ranges that are tried; and the first logit outside one.

# Feedback: dividing a decision's budget
LEAST_LEARNING_BUDGET, LEAST_TRIAL_BUDGET = 2048, 64  # With less, the rollouts are too few to tell anything.
YOUNG_RIVAL_SHARE, RIVAL_SHARE = 0.3, 0.7  # For plans or the graph: while the learners are young, and later.
INFANCY = 10_000  # The same steps, for a learner that trails the other.
FIRST_RESTART = 20_000  # Steps of a winner's experience, before it is worth imitating.
RETRIAL_SHARE = 0.1  # Of a large round of learning.
LONGEST_PAUSE, YOUTH = 15, 100_000  # Decisions that a loser sits out; but no learner with fewer steps.
POLICY_TRIAL_SHARE, TRIAL_TRIES = 0.1, (4, 512)  # Enough to see a difference of a few percent.
LEARNING_SHARE, AMPLE_EXPERIENCE = 0.9, 600_000  # Of the rest, at first; and the steps that halve it.
KEPT_EXPERIENCE = 1_000_000  # The most that counts in a new episode, so that learning goes on.
LOAN_SHARE, LARGEST_LOAN = 0.55, 1_500_000  # Of each later default budget, spent on the first; and in all.
FOLLOWING_DIVISOR = 16  # Between two searches of `replan_every`.

# Feedback: the race
CAUTION, RACE_CAUTION = 2.0, 1.2  # Standard errors to displace a policy, and a learnt policy's action.
YOUNG_CAUTION = 0.7  # For the rival, against a young learner.
RACE_DEPTH, UNVALUED_DEPTH = 16, 28  # Twice a branching's, to lean less on the critic; and with no critic.

# Feedback: branchings
SIBLINGS, BRANCH_DEPTH = 4, 8  # Shallower ones lean on the critic too soon; deeper ones are too few.
LEARNING_HORIZON, LONG_DISCOUNT = 128, 0.99  # How far ahead branchings start, and the discount beyond it.
NEAR_BIAS = 1.3  # The power of a uniform draw that picks a branching's time.
FIRST_WALKERS, FEWEST_BRANCHINGS = 192, 4  # Small batches learn sooner. They grow, as large ones are faster.
MATURITY, OLDEST = 50_000, 100  # Steps of experience to a unit of age; and where learning stops slowing.

# Feedback: fitting
UNITS, END_SCALES = 32, (2, 8)  # In a layer; and the steps over which the episode's end comes into view.
WINDOW_SHARE, LEAST_WINDOW = 0.15, 256  # Of all samples, the newest that are fitted; and the fewest.
GAUSSIAN_RATE, CATEGORICAL_RATE, CRITIC_RATE = 0.005, 0.015, 0.012  # Adam's, at first. Logits have far to go.
ACTOR_AVERAGING, CRITIC_AVERAGING = 0.1, 0.03  # The critic's targets are the noisier.
ACTOR_REUSE, CRITIC_REUSE, REUSE_DECAY = 24, 3, 0.25  # Fits to a sample, at first, and its power of age.
IMITATION_FITS = 100_000  # Samples fitted when an actor restarts from another's actions.
SHRINKAGE = 1.0  # Over a window, an actor's curves fade at this rate, so that rare events leave no bumps.
FIRST_PENALTY, PENALTY_GROWTH = 20, 1.5  # A huge one, in ordinary rewards. It grows by this power of age.
CRITIC_STEPS = 2  # The first of a branching, whose returns hold the most that was simulated.
FIRST_SPREAD, SPREAD_DECAY = 0.25, 0.55  # Wide to explore; then narrow, or it keeps too far from a cliff.
GAUSSIAN_STEP, STEP_GROWTH, NEWTON_SHARE = 3.0, 0.5, 0.2  # A longer window averages larger steps.
CATEGORICAL_STEP, LOGIT_STEP_GROWTH, LOGIT_DECAY = 1.5, 0.2, 0.02  # The decay lets a loser come back.
LARGEST_LAG = 10  # Behind the best logit. From further back, an action could never return.
LIKELIHOOD_POWER = 0.3  # A sibling's weight is this power of its chance.
LEVELS, FEW_LEVELS, MOST_LISTED = 17, 5, 64  # For an action of up to two numbers, and of more; or all values.
SHARED_MOVE, SHARING_PARTS = 0.8, 8  # How much neighbouring levels share, and across what part of the range.

# Limits on costs
AUDIT_SHARE, MOST_AUDITS = 1 / 8, 512  # Of a budget, before and after planning; and the most rollouts.
CALIBRATION_STEPS = 16  # Of random play, to find the size of an ordinary reward and cost.
PRICING_ROUNDS, LEAST_ROUND_BUDGET = 32, 4096  # The first decision is repeated, while the prices settle.
SLOW_PRICING_ROUNDS = 8  # On a simulator that is not compiled.
PRICE_LEVELS, PRICE_GRID = (-5.0, 8.0), 8  # Logarithms of a price, in those units. At the first, it is 0.
FIRST_PRICE_GAIN, PRICE_COOLING = 1.0, 8  # A level's move for a relative excess; and rounds to halve that.
PRICE_GAIN, PRICE_RESPONSE = 0.2, 0.5  # The least such move; and a further move, for one decision.
COST_MARGIN, LEAST_COST_SCALE = 0.03, 0.25  # Of a limit: what is kept in hand, and the unit of an excess.
FINE = 1e5  # In ordinary rewards, for passing an allowance where there is no chance.
DESPAIR = 2.0  # A limit that is still passed, at a level this near the highest, cannot be met.

# Practice. A pair of numbers is for a young skill and for an old one.
LONG_EPISODE, LEAST_PRACTICE_BUDGET, LEAST_BEAM_BUDGET = 300, 512, 16  # With less, plans alone do better.
READY_EXPERIENCE, READY_HAZARD = 100_000, 0.8  # Steps, and endings in a horizon. Until then, plans lead.
YOUNG_BUDGET = 4  # In default budgets, meanwhile.
YOUNG_PRACTICE_SHARE, HAZARD_AVERAGING = 0.25, 0.005  # The least, meanwhile; and for each branching.
SEGMENT_SECONDS, VALUE_SECONDS = 0.035, 1.4  # An action is held for the first; rewards fade over the second.
VALUE_STEPS = 50  # The latter, where a step has no duration.
ADOLESCENCE, AMPLE_PRACTICE = 500_000, 2_000_000  # Steps to half maturity; and to where practice tapers off.
PRACTICE_UNITS, PRACTICE_RATE, PRACTICE_AVERAGING = 96, (2e-3, 5e-4), 0.05
PRACTICE_WALKERS, SPAN = 12, 16  # Walkers, and the segments whose targets are computed together.
UNGUIDED_WALKERS = 8  # Of those, in `prepare` and for an old skill: so many follow the actor alone.
CHILDREN = (5, 13)  # The fewest and most. With more than an action's numbers need, too few states are seen.
CHILD_SPREAD, SHARPNESS = (0.45, 0.22), 3.0  # Of half the range; and a child's log weight, for a deviation.
CHOICE_SPREAD = 0.9  # For a discrete value, whose rivals lie 1 behind.
STRAY_SHARE = 0.4  # Of restarts, those that first take their worst children, to see states off the best path.
TRACE_DECAY, VALUE_UNIT = 0.7, 0.3  # Peng's lambda; and the critic's unit, as a share of a typical value.
STEPS_A_REPLAY, REPLAYED_SPANS, FITS = 480, 4, 2  # Simulated steps for each set of spans; passes over it.
REPLAY_WINDOW, FEWEST_SPANS = 150, 24  # In spans: the most that are kept, and the fewest to fit to.
ENDING_LOSS = 0.6  # In typical values, for an old skill. A young one would settle for standing still.
IMPATIENCE = 2.0  # For the same reason, its rewards fade so many times as fast.
HASTE = 60_000  # Steps for which they fade twice as fast again, if it topples.
REST_HORIZONS = 3  # A body that can rest for so long is taken not to topple.
REST_SHARE = 0.3  # Of the time that a resting body takes to topple, the part in which it has hardly moved.
PATIENCE = 30  # The most steps for which a young body that does not topple rests, and only practises.
STALL_SHARE, LONGEST_STALL = 0.15, 1.5  # Of the episode's best rate of reward; and the horizons below that.
RETRY_SHARE, RETRY_SEGMENTS = 0.6, (4, 20)  # A walker that ends may go back so far, and try again.
LIFE_HORIZONS, ROOT_SHARE = 6, 0.5  # A walker's mean life; and its chance to restart from the latest root.
BEAM_SHARE, AMPLE_BEAM = (0.25, 0.1), 256  # Of a budget; and the segments searched before any practice.
BLIND_BEAM, WARY_SEGMENTS = 200, 8  # For each number of an action; and of plans, once a fall is foreseen.
BEAM_REACH, BEAM_ASPECT = (1.0, 0.5), (1, 8)  # The most depth, in horizons; and walkers for each epoch.
BEAM_CHILDREN, BEAM_SPREAD, BEAM_LOSS = 4, 0.3, 1.0
WARY_ASPECT, WARY_SPREAD = 1, (0.3, 0.12)  # For a body that can fall, which a critic's errors mislead.
PREPARING_CHUNK = 2**17  # Steps between two looks at the clock and the progress bar, where steps are quick.
