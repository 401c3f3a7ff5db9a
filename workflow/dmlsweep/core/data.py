"""One data set: an outcome, a treatment and controls. It is checked once, when it is made."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass, field, fields, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from math import isfinite
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from dmlsweep.core import arrays
from dmlsweep.core.clustering import Clustering
from dmlsweep.core.estimands import THETA, Feature
from dmlsweep.core.levels import level_name
from dmlsweep.core.source import Source
from dmlsweep.errors import InputError, unknown

MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_VALUES = 500_000_000
MAX_IMPUTATIONS = 1000
MAX_ARMS = 100
MAX_GROUPS = 100

# Keyed by an estimand's name, or by (estimand, arm, group), where either level may be None.
Truths = Mapping[Any, float]

# The field of Data that holds each feature.
FEATURE_FIELDS = {
    Feature.ABSORB: "absorb",
    Feature.WEIGHTS: "sample_weight",
    Feature.ARMS: "arms",
    Feature.GROUPS: "groups",
    Feature.INSTRUMENTS: "instruments",
}
_FIELDS_BY_ROW = (
    "y",
    "d",
    "x",
    "clusters",
    "outcome_terms",
    "treatment_terms",
    "instruments",
    "sample_weight",
    "absorb",
    "groups",
)


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of an outcome Y, a treatment D and controls X.

    `Data.from_frame` makes one from a table with text, dates or missing values.

    Parameters
    ----------
    y, d : array-like of shape (n,)
        The outcome and the treatment. Of a treatment with two values, the higher is "treated".
    x : array-like of shape (n, p)
        The controls. float32 stays float32.
    theta : float, optional
        The true θ of Y = θD + g(X) + U, where it is known.
    names : sequence of p str, optional
        The controls' names. By default a data frame's own, or else x1, x2, ...
    clusters : array-like of shape (n,), optional
        Any labels. Rows that share one share a fold, and their errors may be correlated.
    outcome_terms, treatment_terms : array-like of shape (n, k), optional
        The true terms of each equation, which only the oracles read.
    imputations : int, default 0
        From 2 on, x may hold NaN, and `dmlsweep.estimate` pools this many completed copies.
    source : optional
        Set by `from_frame`: which rows and columns were used, and how they were coded.
    truth : mapping, optional
        The other true effects, as in `{"ate": 1.0, ("att", arm, group): 2.0}`.
    instruments : array-like of shape (n, k), optional
        Columns that move the treatment, and the outcome only through it.
    sample_weight : array-like of shape (n,), optional
        Weights from 0, on any scale.
    absorb : array-like of shape (n, k), optional
        A column of labels for each set of fixed effects, such as a panel's units and periods.
    groups : array-like of shape (n,), optional
        Any labels. Each group gets an estimate of its own.
    baseline : optional
        Makes `d` the labels of a treatment's arms, each of which is set against this one.
    arms : tuple of str, optional
        Set by `baseline`: the arms' names, the baseline's first. `d` then indexes them.

    Attributes
    ----------
    n, p : int
        The numbers of rows and of controls. `clusters` and `absorb` hold whole numbers from 0.

    Raises
    ------
    InputError
        If the shapes disagree, a value is not finite, or `y` or `d` is constant.

    Examples
    --------
    >>> from dmlsweep import Data
    >>> data = Data([1.2, 0.4, 2.2], ["a", "none", "b"], [[30], [41], [25]], baseline="none")
    >>> data.n, data.p, data.arms, data.d.tolist()
    (3, 1, ('none', 'a', 'b'), [1.0, 0.0, 2.0])
    """

    y: np.ndarray
    d: np.ndarray
    x: np.ndarray
    theta: float | None = None
    names: tuple[str, ...] | None = None
    clusters: np.ndarray | None = None
    outcome_terms: np.ndarray | None = None
    treatment_terms: np.ndarray | None = None
    imputations: int = 0
    source: Source | None = field(default=None, repr=False)
    _: KW_ONLY
    truth: Truths = field(default_factory=dict)
    instruments: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    absorb: np.ndarray | None = None
    groups: np.ndarray | None = None
    baseline: InitVar[Any] = None
    arms: tuple[str, ...] | None = None

    # Coding a table needs packages above this one, so `api` supplies it.
    from_frame: ClassVar[Callable[..., "Data"]]

    def __post_init__(self, baseline: Any) -> None:
        if self.names is None and hasattr(self.x, "columns"):
            self._set("names", self.x.columns)
        arrays.check_same_index(*(getattr(self, name) for name in _FIELDS_BY_ROW))
        self._set("x", arrays.as_matrix(self.x, "x"))
        check_size(self.n, self.p)
        self._set_truths()
        self._set_names()
        if self.imputations != 0:
            check_imputations(self.imputations)
        if baseline is not None:
            self._code_arms(baseline)
        self._set_columns()
        self._set_labels()
        self._check_controls()

    @property
    def n(self) -> int:
        return self.x.shape[0]

    @property
    def p(self) -> int:
        return self.x.shape[1]

    @property
    def features(self) -> list[Feature]:
        """Those that these data hold."""
        return [each for each, name in FEATURE_FIELDS.items() if getattr(self, name) is not None]

    @property
    def row_weights(self) -> np.ndarray:
        """(n,): the sample weights, or ones."""
        return np.ones(self.n) if self.sample_weight is None else self.sample_weight

    @cached_property
    def clustering(self) -> Clustering:
        """`clusters`, with their sums, folds and degrees of freedom."""
        return Clustering(self.n, self.clusters)

    @cached_property
    def unit_factor(self) -> int:
        """Which column of `absorb` is taken for a panel's units: the one with most levels."""
        assert self.absorb is not None
        return int(self.absorb.max(axis=0).argmax())

    @cached_property
    def units(self) -> Clustering:
        """The rows that tell of each other: the clusters, or else a panel's units."""
        if self.clusters is not None or self.absorb is None:
            return self.clustering
        return Clustering(self.n, self.absorb[:, self.unit_factor])

    @cached_property
    def group_levels(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The groups' names in order, and (n,) codes that index them."""
        return arrays.as_levels(self.groups, "groups", self.n)

    def control_name(self, column: int) -> str:
        return f"x{column + 1}" if self.names is None else self.names[column]

    def control_columns(self) -> list[tuple[str, slice]]:
        """Each control's name and its columns of x, which are several for a category."""
        if self.source is None:
            return [(self.control_name(j), slice(j, j + 1)) for j in range(self.p)]
        edges = pairwise(accumulate(self.source.widths, initial=0))
        return list(zip(self.source.controls, starmap(slice, edges), strict=True))

    def absorbed_name(self, factor: int) -> str:
        """What a message calls a column of `absorb`."""
        if self.source is None or not self.source.absorbed:
            return f"absorb[:, {factor}]"
        return self.source.absorbed[factor]

    def true_effect(
        self, estimand: str = THETA.name, arm: str | None = None, group: str | None = None
    ) -> float | None:
        """Look up a true effect.

        Parameters
        ----------
        estimand : str, default "theta"
            Such as "ate".
        arm, group : str, optional
            As on the `Estimate` that is to be compared with it.

        Returns
        -------
        float or None
            None if the design gives none.

        Examples
        --------
        >>> import dmlsweep
        >>> dmlsweep.simulate("alanazi2022", n=50, p=5, seed=1).true_effect()
        0.5
        """
        if arm is not None or group is not None:
            return self.truth.get((estimand, arm, group))
        return self.theta if estimand == THETA.name else self.truth.get(estimand)

    def at(self, rows: np.ndarray, **changes: Any) -> "Data":
        """These rows alone, with any fields in `changes` replaced."""
        subset: dict[str, Any] = {}
        for name in _FIELDS_BY_ROW:
            if name not in changes and getattr(self, name) is not None:
                subset[name] = getattr(self, name)[rows]
        if self.source is not None:
            subset["source"] = replace(self.source, rows=self.source.rows[rows])
        return replace(self, **subset | changes)

    def copy(self) -> "Data":
        """With arrays of its own, for code that may change them in place."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        copies = {name: np.copy(v) for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(self, **copies)  # type: ignore[arg-type]

    def _set(self, name: str, value: object) -> None:
        """The class is frozen for everyone but its own checks."""
        object.__setattr__(self, name, value)

    def _set_truths(self) -> None:
        """θ's truth may come in either argument, and is kept in `theta` alone."""
        if not isinstance(self.truth, Mapping):
            raise InputError(f"truth must map estimands to numbers, not {self.truth!r}")
        truth = {_truth_key(key): _finite_number(value, key) for key, value in self.truth.items()}
        theta = truth.pop(THETA.name, None)
        if self.theta is not None:
            if theta not in (None, _finite_number(self.theta, "theta")):
                raise InputError("theta and truth give different values for theta")
            theta = float(self.theta)
        self._set("theta", theta)
        self._set("truth", truth)

    def _set_names(self) -> None:
        if self.names is None:
            return
        self._set("names", tuple(map(str, self.names)))
        if len(self.names) != self.p:
            raise InputError(f"there are {len(self.names)} names for {self.p} columns of x")

    def _code_arms(self, baseline: Any) -> None:
        names, codes = arrays.as_levels(self.d, "d", self.n)
        if len(names) > MAX_ARMS:
            raise InputError(f"the treatment has {len(names):,} arms; the limit is {MAX_ARMS}")
        if level_name(baseline) not in names:
            raise unknown("baseline", baseline, names)
        # The baseline moves to the front, and so the arms before it move up by one.
        index = names.index(level_name(baseline))
        self._set("arms", (names[index], *names[:index], *names[index + 1 :]))
        self._set("d", np.where(codes == index, 0, np.where(codes < index, codes + 1, codes)))

    def _set_columns(self) -> None:
        n = self.n
        for name in ("y", "d"):
            self._set(name, arrays.as_variable(getattr(self, name), name, n))
        if self.arms is not None and not np.array_equal(np.unique(self.d), range(len(self.arms))):
            raise InputError(f"d must hold each of the {len(self.arms)} arms, numbered from 0")
        for name in ("outcome_terms", "treatment_terms", "instruments"):
            if (values := getattr(self, name)) is not None:
                self._set(name, arrays.with_rows(arrays.as_matrix(values, name), name, n))
        if self.instruments is not None:
            columns = [arrays.as_variable(column, "z", n) for column in self.instruments.T]
            self._set("instruments", np.column_stack(columns) if columns else None)
        if self.sample_weight is not None:
            self._set("sample_weight", arrays.as_weights(self.sample_weight, n))

    def _set_labels(self) -> None:
        n = self.n
        if self.clusters is not None:
            self._set("clusters", arrays.as_codes(self.clusters, "clusters", n))
        if self.absorb is not None:
            labels = arrays.with_rows(np.asarray(self.absorb), "absorb", n).reshape(n, -1)
            codes = [arrays.as_codes(column, "absorb", n) for column in labels.T]
            self._set("absorb", np.column_stack(codes) if codes else None)
        if self.groups is not None:
            self._set("groups", arrays.as_column(np.asarray(self.groups), "groups", n))
            count = len(self.group_levels[0])
            if not 2 <= count <= MAX_GROUPS:
                raise InputError(f"there must be 2 to {MAX_GROUPS} groups, not {count:,}")

    def _check_controls(self) -> None:
        # One pass that allocates nothing. Only a sum that is not finite calls for a search.
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(self.x.sum()):
                return
        bad = np.isinf(self.x) if self.imputations else ~np.isfinite(self.x)
        if bad.any():
            row, column = np.unravel_index(bad.argmax(), bad.shape)
            name = f"control {self.control_name(int(column))!r}"
            raise arrays.not_finite_error(name, float(self.x[row, column]), int(row))


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_VALUES:
        raise InputError(
            f"{rows:,} rows × {columns:,} columns is past the size limit of {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_VALUES:,} values"
        )


def check_imputations(count: object) -> None:
    if not isinstance(count, Integral) or not 2 <= int(count) <= MAX_IMPUTATIONS:
        raise InputError(
            f"imputations must be a whole number from 2 to {MAX_IMPUTATIONS:,}, not {count!r}: "
            "filling in a confounder once leaves confounding"
        )


def _finite_number(value: Any, name: object) -> float:
    if not isinstance(value, Real) or not isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def _truth_key(key: Any) -> Any:
    """The one spelling that `true_effect` looks up: levels as text, and no tuple without any."""
    if isinstance(key, str):
        return key
    if not (isinstance(key, tuple) and len(key) == 3):
        raise InputError(f"a key of truth is an estimand or (estimand, arm, group), not {key!r}")
    estimand, *levels = key
    names = [None if level is None else level_name(level) for level in levels]
    return estimand if names == [None, None] else (estimand, *names)
