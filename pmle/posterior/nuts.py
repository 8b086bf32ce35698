"""NUTS by nutpie, with all chains in step.

A gradient costs mostly Python's overhead, which a batch pays once. So each chain runs in a thread
of its own and asks for its next point, and the calling thread answers all of them together.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np

from pmle.arrays import Array
from pmle.parallel.progress import progress
from pmle.posterior.sampler import Draws, Settings
from pmle.posterior.target import Target

_STATISTICS = ("diverging", "energy", "step_size", "n_steps", "depth", "maxdepth_reached")
# A draw takes fewer than 2 ** depth gradients. Whitened posteriors need a depth of 2 to 4, and a
# limit keeps a hard one from taking minutes. Thinned chains get one more.
_MAX_DEPTH = 6


class _Chain:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.questions: SimpleQueue[Array | None] = SimpleQueue()  # None once it has ended
        self.answers: SimpleQueue[tuple[float, Array, bool] | None] = SimpleQueue()  # None stops it
        self._met_limit = False

    def log_posterior(self, z: Array) -> tuple[float, Array]:
        self.questions.put(self.target.probes(z))
        if (answer := self.answers.get()) is None:
            self.answers.put(None)
            raise InterruptedError
        value, slopes, is_excluded = answer
        self._met_limit |= is_excluded
        return value, slopes

    def run(self, settings: Settings, seed: int, advance: Callable[[int], object]) -> Draws:
        try:
            return self._draws(settings, seed, advance)
        finally:
            self.questions.put(None)

    def _draws(self, settings: Settings, seed: int, advance: Callable[[int], object]) -> Draws:
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

        size, thinning = len(self.target.origin), settings.thinning

        def record(z: Array) -> dict[str, Array]:
            advance(1)
            drawn, self._met_limit = np.append(z, self._met_limit), False
            return {"drawn": drawn}

        model = from_pyfunc(
            size,
            lambda: self.log_posterior,
            lambda *seeds: record,
            [np.dtype(float)],
            [(size + 1,)],
            ["drawn"],
            make_initial_point_fn=lambda seed: np.random.default_rng(seed).standard_normal(size),
        )
        trace = nutpie.sample(
            model,
            draws=settings.draws * thinning,
            tune=settings.tune,
            chains=1,
            cores=1,
            seed=seed,
            target_accept=settings.target_accept,
            maxdepth=_MAX_DEPTH + (thinning > 1),
            progress_bar=False,
            save_warmup=False,
        )
        (drawn,) = trace["posterior"]["drawn"].to_numpy()
        every = {name: trace["sample_stats"][name].to_numpy()[0] for name in _STATISTICS}
        statistics = {name: own[::thinning] for name, own in every.items()}
        # nutpie calls a path that ends at a prior's limit divergent, but nothing lies beyond it.
        diverging = every["diverging"] & (drawn[:, -1] == 0)
        statistics["diverging"] = diverging.reshape(-1, thinning).any(1)
        return Draws(self.target.values(drawn[::thinning, :-1]), statistics)


def sample(targets: Sequence[Target], settings: Settings, seed: int) -> Draws:
    """One chain for each target. They are one posterior, and differ only in origin and axes."""
    chains = [_Chain(target) for target in targets]
    seeds = np.random.SeedSequence(seed).generate_state(len(chains)).tolist()
    total = len(chains) * (settings.tune + settings.draws * settings.thinning)
    with progress("Sampling", total) as advance, ThreadPoolExecutor(len(chains)) as threads:
        try:
            runs = [threads.submit(c.run, settings, own, advance) for c, own in zip(chains, seeds)]
            _answer(chains)
        finally:
            for chain in chains:
                chain.answers.put(None)
    drawn = [run.result() for run in runs]
    statistics = {name: np.stack([own.statistics[name] for own in drawn]) for name in _STATISTICS}
    return Draws(np.stack([own.values for own in drawn]), statistics)


def _answer(chains: list[_Chain]) -> None:
    """Every running chain is waited for, so the batches, and the draws, follow from the seed."""
    target = chains[0].target
    while asked := {c: probes for c in chains if (probes := c.questions.get()) is not None}:
        chains = list(asked)
        values, slopes, is_excluded = target.at(np.array(list(asked.values())))
        for chain, answer in zip(chains, zip(values.tolist(), slopes, is_excluded.tolist())):
            chain.answers.put(answer)
