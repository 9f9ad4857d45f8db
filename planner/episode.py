"""The sources of one episode: which are worked on at a root, and the race between their offers."""

import copy

from stepswarm.planner.champion import Champion
from stepswarm.planner.forecast.scenarios import Intention
from stepswarm.planner.graph.search import TableSource
from stepswarm.planner.learning.gait import GaitSource
from stepswarm.planner.learning.portfolio import Portfolio
from stepswarm.planner.limits.wrappers import Priced
from stepswarm.planner.plans.search import PlanSource
from stepswarm.planner.racing.evaluation import Evaluation
from stepswarm.planner.racing.offers import Offer, Source, UserSource
from stepswarm.planner.reserve import Reserve
from stepswarm.planner.rollouts.action_range import ActionScale
from stepswarm.planner.rollouts.policies import user_policy
from stepswarm.planner.schedule import TUNING as SCHEDULE
from stepswarm.planner.schedule import Schedule
from stepswarm.planner.sequences.source import SequenceSource
from stepswarm.planner.sequences.splines import SplineSource
from stepswarm.planner.settings import sources
from stepswarm.planner.settings.context import Context
from stepswarm.planner.settings.sizing import TUNING as SIZING
from stepswarm.planner.settings.sizing import decision_budget
from stepswarm.planner.settings.sources import Sources, choose_sources
from stepswarm.planner.shielding import Shielding
from stepswarm.planner.simulation.simulator import Root
from stepswarm.planner.support.arrays import Floats, Stored, part
from stepswarm.planner.swarm.history import Path
from stepswarm.planner.swarm.search import Finalists, OpenLoop


class Episode:
    """It begins at `root`, with the `gait` of all episodes, and other networks as they were `stored`.

    Attributes:
        portfolio: The networks for a stochastic simulator, once they have applied.
        path: The winner's, in the last decision that had one.
    """

    def __init__(self, context: Context, root: Root, menu: Floats | None, gait: GaitSource, stored: Stored):
        self._context = context
        self._stored = stored
        self._has_league = bool(part("league", stored))
        self._first_root = root
        self.last_root = root
        self._schedule = Schedule(context, root)
        self._reserve = Reserve(context)
        self._scale = ActionScale(context)
        self._gait = gait
        self._table = None if menu is None or root.key is None else TableSource(context, menu)
        sequences = SequenceSource if context.simulator.is_quick else SplineSource
        self._sequence = sequences(context, self._reserve, menu)
        self._plans = PlanSource(context, gait.warm_start)
        self.portfolio: Portfolio | None = None
        self.path: Path | None = None
        self._is_scaled = False
        self._is_over = False
        self._champion = Champion(context, self._reserve)
        self.shielding = Shielding(context)

    @property
    def is_at_start(self) -> bool:
        return self.last_root.state is self._first_root.state

    def goes_on_at(self, root: Root) -> bool:
        """Whether `root` is a later step of this episode."""
        last = self.last_root
        if self._is_over or (root.key is None) != (last.key is None):
            return False
        if root.elapsed is not None and last.elapsed is not None:
            # The count stands still in a twin whose state is set, and in an env that only lends its spaces.
            return root.elapsed >= last.elapsed
        # With no clock, a return to the start or a state never foreseen is taken for a new episode.
        if root.key is not None and root.key == self._first_root.key:
            return False
        if self._table is None or self._schedule.has_raced or self._sequence.is_in_use:
            return True
        return self._table.knows(root)

    def open_budget(self, root: Root, spent: int) -> None:
        """Set the budget of the decision at `root`, of which `spent` steps are already gone."""
        usual = decision_budget(self._context.settings, self._context.simulator)
        self._reserve.n_decisions += 1
        chosen = self._choose(root, usual)
        network_is_new = chosen.portfolio and self._networks(root).is_new
        network_is_new |= chosen.gait and self._gait.is_new and self._reserve.n_decisions == 1
        gait_warms_up = chosen.gait and not self._gait.is_ready
        self._schedule.open_budget(root, usual, spent, network_is_new, gait_warms_up)

    def offers(self, root: Root) -> list[Offer]:
        """Each source that is due improves, within its share of the budget, and proposes."""
        context = self._context
        schedule = self._schedule
        if offers := self._champion.offers(root):
            return offers
        self._scale.adapt(root)
        chosen = self._choose(root, context.remaining)
        if chosen.gait and schedule.has_loan:
            with context.charged_to(self._gait.name), schedule.spending_loan():
                self._gait.warm_up(root)
        rivals: list[Source] = [UserSource(context, schedule.winner)] if chosen.policy else []
        is_warming_up = False
        if chosen.portfolio:
            portfolio = self._networks(root)
            with context.limited(schedule.usual_left):
                portfolio.enter(root)
            if portfolio.is_due():
                rivals.append(portfolio)
            is_warming_up = portfolio.is_warming_up and self._table is None
        # Only a network can make the search sit a decision out, since only it has a use for the steps.
        sits_out = chosen.portfolio and not schedule.is_due(sources.SEARCH)
        if not rivals or (chosen.plan and not sits_out):
            with context.limited(schedule.search_budget(bool(rivals), is_warming_up)):
                offers = self._search(root, chosen)
            if context.remaining < SCHEDULE.least_race or context.overdue:
                return offers
        for source in rivals:
            # The search may just have made the table more precise than a network could be.
            if not (source is self.portfolio and self._is_tabulated):
                with context.charged_to(source.name):
                    offers += source.offers(root)
        return offers or self._search(root, chosen)

    def _search(self, root: Root, chosen: Sources) -> list[Offer]:
        """The offers of the first swarm that has any: over a gait, the sequence, the table, or plans."""
        searches: list[Source] = [self._gait] if chosen.gait else []
        if chosen.sequence:
            searches.append(self._sequence)
        if self._table is not None and chosen.table:
            searches.append(self._table)
        for source in (*searches, self._plans):
            with self._context.charged_to(source.name):
                offers = source.offers(root)
            if offers:
                break
            if source is self._table:
                self._table = None
        return offers

    def race(self, root: Root, offers: list[Offer]) -> Finalists:
        """The walkers that are to vote: the winning swarm's, or those of a race between first actions."""
        schedule = self._schedule
        portfolio = self.portfolio
        found = offers[0].finalists
        if found is not None and all(offer.tail is None for offer in offers):
            schedule.credit(offers, offers[0])
            return found
        steps = schedule.evaluation_budget(portfolio is not None and portfolio.will_train)
        training = schedule.training_budget(root, portfolio.experience, steps) if portfolio else 0
        evaluation = self._race_and_train(root, offers, steps, training)
        if portfolio is not None and self._champion.is_due and not portfolio.is_warming_up:
            self._champion.is_due = False
            if self._choose(root, steps).whole_episodes and (
                better := self._improve(root, portfolio, evaluation)
            ):
                return self.race(root, better)
        return evaluation.finalists()

    def _improve(self, root: Root, portfolio: Portfolio, evaluation: Evaluation) -> list[Offer]:
        """Spend the reserve on a challenge, or else on training. Returns any new policy's offer."""
        context = self._context
        is_table = evaluation.winner.source == sources.TABLE
        rival = evaluation.winning_policy if is_table else portfolio.leading_policy
        self._champion.challenge(root, portfolio, rival)
        if self._champion.source is not None or is_table:
            return self._champion.offers(root)
        with context.charged_to(portfolio.name):
            has_changed = self._train_further(root, portfolio)
        return [portfolio.leading_offer()] if has_changed and context.remaining >= SCHEDULE.least_race else []

    def _train_further(self, root: Root, portfolio: Portfolio) -> bool:
        """Train the learners from the reserve, for as long as they change. Returns whether it did."""
        context = self._context
        has_trained = False
        length = root.steps_left or SIZING.learning_horizon
        with self._reserve.drawn(length, SCHEDULE.training_nanoseconds):
            while not context.overdue and portfolio.is_changing():
                has_trained = True
                with context.limited(2 * portfolio.experience):
                    while context.remaining >= SCHEDULE.training_chunk and not context.overdue:
                        with context.apart(SCHEDULE.training_chunk):
                            self.train(root)
        return has_trained

    def prepare(self, root: Root, most_steps: float, seconds: float) -> None:
        """`train`; and once the learners are trained, challenge them within `most_steps` and `seconds`."""
        gait_was_new = self._gait.is_new
        self.train(root)
        if gait_was_new and not self._gait.is_new and self._choose(root, self._context.budget).gait:
            self._reserve.grant = min(most_steps, SCHEDULE.largest_loan / 2), seconds
            with self._reserve.drawn(SIZING.endless_steps, 0):
                self._gait.challenge(root)
        portfolio = self.portfolio
        if portfolio is None or portfolio.experience < SCHEDULE.largest_loan or not self._champion.is_due:
            return
        self._champion.is_due = False
        if self._choose(root, self._context.budget).whole_episodes:
            self._reserve.grant = most_steps, seconds
            portfolio.evolved.challenge(root, portfolio.leading_policy, portfolio.observer)

    def train(self, root: Root) -> None:
        """Spend the budget on learning, with no decision."""
        context = self._context
        if self._champion.is_due and not self._is_scaled:
            self._scale.adapt(root)
            self._is_scaled = True
        if not context.luck_matters:
            self._gait.train(root)
            return
        portfolio = self._networks(root)
        portfolio.enter(root)
        steps = context.remaining // 32
        if portfolio.learners and steps >= SCHEDULE.least_race:
            offers = portfolio.offers(root, trains_all=True)
            evaluation = self._race_and_train(root, offers, steps, context.remaining - steps)
            self._widen_if_outgrown(portfolio, evaluation)

    def _race_and_train(self, root: Root, offers: list[Offer], steps: int, training: int) -> Evaluation:
        """Race `offers` for so many `steps`; and again after each large round of `training` steps in all."""
        context = self._context
        portfolio = self.portfolio
        evaluation = self._evaluate(root, offers, steps)
        stop_at = context.spent + min(training, context.remaining)
        while portfolio is not None and portfolio.will_train and not context.overdue:
            with context.charged_to(sources.NETWORK):
                deserved = portfolio.train_round(evaluation, stop_at - context.spent)
            if deserved and context.remaining >= SCHEDULE.least_race:
                evaluation = self._evaluate(root, offers, min(max(steps, deserved), context.remaining))
                if portfolio.will_train and {offer.key for offer in offers} >= portfolio.learners.keys():
                    self._widen_if_outgrown(portfolio, evaluation)
        if portfolio is not None:
            portfolio.close(evaluation)
        self._schedule.credit(offers, evaluation.winner)
        return evaluation

    def _widen_if_outgrown(self, portfolio: Portfolio, evaluation: Evaluation) -> None:
        """A range that suits what pays soon may be too narrow. Learning then starts again in a wider one."""
        if not portfolio.is_warming_up:
            rollouts = evaluation.rollouts(portfolio.leader)
            if self._scale.is_outgrown(rollouts.actions[rollouts.moved]):
                portfolio.restart()

    def _evaluate(self, root: Root, offers: list[Offer], steps: int) -> Evaluation:
        schedule = self._schedule
        observer = offers[0].observer
        doubts_plans = self._context.simulator.suggests
        if self.portfolio is not None and any(offer.source == sources.NETWORK for offer in offers):
            observer = self.portfolio.observer
            # A network's age is no proof against a search that has gone on winning.
            doubts_plans |= not self.portfolio.is_warming_up and schedule.is_losing(sources.SEARCH)
        entrants = schedule.in_order(offers)[:steps]
        evaluation = Evaluation(self._context, root, observer, entrants, steps, doubts_plans)
        schedule.note(evaluation.winner)
        return evaluation

    def follow(self, root: Root) -> Finalists | None:
        """Reuse the last search, if `root` is a state that it foresaw; or race briefly on the last policy."""
        context = self._context
        winner = self._schedule.winner
        if self._champion.source is not None:
            return None
        if winner is None or winner.tail is None or winner.source == sources.PLAN:
            source = self._plans if self._sequence.is_in_use else self._table or self._plans
            with context.charged_to(source.name):
                return source.follow(root)
        steps = int(SIZING.light_share * context.remaining)
        if steps < SCHEDULE.least_race:
            return None
        if self.portfolio is not None:
            self.portfolio.observer.enter(root)
        with context.limited(steps):
            return self._evaluate(root, [winner], steps // 2).finalists()

    def adopt(self, root: Root, found: Finalists, winner: int, first: Floats) -> Intention:
        """Keep the `winner`'s path as the next warm start, and mark it in any tree. `first` is played."""
        tree = found.coverage.tree
        if self.portfolio is not None:
            self.portfolio.observer.played = first
        if found.source not in (sources.PLAN, sources.TABLE):
            self._plans.look_further()
        if found.policy is not None:
            if tree is not None and self._table is not None:
                tree.chosen = self._table.route(root, found.ballot.first_actions[winner], tree)
            return self._intention(found, Intention(first, SIZING.learning_horizon, found.policy))
        self.path = found.path(winner)
        is_certain = not self._context.simulator.random or found.coverage.n_survivors == 0
        is_last = is_certain and self.path.ended and len(self.path.actions) == 1
        self._is_over = is_last and root.elapsed is None
        self._plans.keep(self.path)
        self._sequence.keep(self.path)
        self._scale.note(self.path.actions)
        if tree is not None:
            tree.chosen = tree._follow(self.path.actions)
        return self._intention(found, Intention(first, len(self.path.actions), OpenLoop(self.path.actions)))

    def _intention(self, found: Finalists, searched: Intention) -> Intention:
        """What was `searched`; or under noise, where a plan would soon be revised, a policy in its place."""
        simulator = self._context.simulator
        winner = self._schedule.winner
        if winner is not None and winner.tail is not None and winner.tail.is_final:
            observer = copy.copy(winner.observer)
            return Intention(searched.first, winner.tail.depth, None, winner.tail.policy, observer)
        learnt = self.portfolio.frozen(found.source) if self.portfolio else None
        is_advised = simulator.suggests and found.source != sources.RANDOM
        if not (simulator.random and (learnt or is_advised)):
            return searched
        policy, observer = learnt or (user_policy, None)
        return Intention(searched.first, SIZING.learning_horizon, found.policy, policy, observer)

    @property
    def _is_tabulated(self) -> bool:
        """Only a network can be calibrated to a limit on costs, so a table never replaces it there."""
        context = self._context
        is_ample = context.luck_matters and self._table is not None and self._table.is_ample
        return is_ample and not isinstance(context.simulator, Priced)

    def _choose(self, root: Root, budget: int) -> Sources:
        context = self._context
        has_network = self._has_league if context.luck_matters else self._gait.learner is not None
        return choose_sources(context, root, budget, has_network, self._is_tabulated)

    def _networks(self, root: Root) -> Portfolio:
        self.portfolio = self.portfolio or Portfolio(
            self._context, self._schedule, self._reserve, root, self._stored
        )
        return self.portfolio
