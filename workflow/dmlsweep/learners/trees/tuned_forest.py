"""A forest whose settings are searched by out-of-bag error, as in Raina (2024)."""

import numpy as np
import optuna

from dmlsweep.core.parallel import parallel_map
from dmlsweep.learners.task import Batch, Prediction, Task
from dmlsweep.learners.trees.binning import encode
from dmlsweep.learners.trees.forest import Forest

_RANDOM_TRIALS = 30
_GUIDED_TRIALS = 70


def _search(batch: Batch, task: Task) -> Forest:
    p, target, counts = batch.controls.p, task.target[task.train], task.counts(task.train)
    codes = encode(batch.controls, task.train, task.train[:0])
    trees = batch.options.get("trees") or 200

    def out_of_bag_error(trial: optuna.Trial) -> float:
        forest = Forest(
            p,
            trial.suggest_int("columns_per_split", 1, p),
            trees,
            trial.suggest_int("node_size", 1, max(2, len(target) // 5), log=True),
            sample_fraction=trial.suggest_float("sample_fraction", 0.2, 1),
        )
        errors = forest.predict(codes, target, counts, task.seed, out_of_bag=True) - target
        return float(np.average(errors**2, weights=counts))

    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=task.seed)
    study = optuna.create_study(sampler=sampler)
    study.optimize(out_of_bag_error, n_trials=_RANDOM_TRIALS + _GUIDED_TRIALS)
    return Forest(columns=p, trees=trees, **study.best_params)


def tuned_forest(batch: Batch) -> list[Prediction]:
    """Each fold has a search of its own, so that its test rows have no say in it."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def fit(task: Task) -> Prediction:
        codes = encode(batch.controls, task.train, task.test)
        target, counts = task.target[task.train], task.counts(task.train)
        return Prediction(_search(batch, task).predict(codes, target, counts, task.seed))

    return parallel_map(fit, batch.tasks)
