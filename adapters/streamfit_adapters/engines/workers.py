"""The cores of this machine."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from itertools import chain

from streamfit.errors import WorkerError
from streamfit.result import Fit
from streamfit.run.source import Source
from streamfit.run.steps import Engine, MapStep, reduce_step
from streamfit_adapters import processes


class LocalEngine(Engine):
    """This process takes the first piece, and another process each of the rest.

    The pieces are of about one size, so the progress of the first stands for that of all.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers

    def parts(self) -> int:
        return self._workers

    def run(self, step: MapStep, pieces: Sequence[Source]) -> Fit:
        first, *others = pieces
        if not others:
            return super().run(step, pieces)
        pool = processes.take(len(others))
        try:
            results = pool.executor.map(step.fit_piece, others)
            total = reduce_step(chain([step.fit_piece(first, self.report)], results))
        except BaseException as error:
            processes.discard(pool)
            if not isinstance(error, BrokenExecutor):
                raise
            cause = str(error) if error.__cause__ else "perhaps for lack of memory"
            raise WorkerError(f"a worker process ended before its shard did: {cause}") from error
        processes.give_back(pool)
        return total
