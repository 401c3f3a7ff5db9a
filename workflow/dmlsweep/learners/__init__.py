"""Learners: the regressions that predict one column, such as Y or D, from the controls.

`task.py` is the interface: a learner takes a `Batch` of tasks, and returns a `Prediction` for each.
It reads the controls (`controls.py`), the target (`target.py`) and any sample weights
(`weights.py`) in forms that do not depend on their units. `registry.py` names the built-in
learners, which are in `linear/`, `trees/`, `knn.py` and `zero.py`; `external.py` wraps any
scikit-learn estimator. `stacking.py` runs a library of learners and weights their predictions, and
asks `faults.py` whether a learner that failed may be left out.

`screening.py`, `basis.py` and `sparse_columns.py` prepare columns for the learners.
"""
