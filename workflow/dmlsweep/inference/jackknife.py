"""The errors that least squares would make on each row or cluster, had it been left out.

Residuals e are too small where the leverage is high, and so is the sandwich variance. With the hat
matrix H, the leave-out errors are eᵢ / (1 − Hᵢᵢ) for a row and (I − H_gg)⁻¹ e_g for a cluster. In
the residuals' place they give HC3, and the cluster jackknife CV3 of MacKinnon, Nielsen and Webb
(2023), without any refit. CV3 also has a factor of (G − 1) / G for G clusters, whose root is
applied to the errors here.

Under sample weights w, which have a mean of one, every row is multiplied by √wᵢ; such values are
called *scaled*. H is then the sum of the projections on

- the constant, with Hᵢᵢ = wᵢ / n;
- or, in its place, fixed effects that were removed by demeaning and have no dummies (`Span.swept`);
- the controls' orthonormal basis, and the treatments'.

All of this is exact but for the demeaned effects. Their leverage is approximate in an unbalanced
panel, and with clusters only their diagonal is used: it divides the residuals first.
"""

from typing import TYPE_CHECKING

import numpy as np

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.span import Span
from dmlsweep.errors import InfeasibleError

if TYPE_CHECKING:
    from dmlsweep.core.fixed_effects import FixedEffects

# Above this a row or a direction is fitted exactly, as by a dummy of its own.
_FULL_LEVERAGE = 1 - 1e-9
# Of a unit vector, an entry below this is rounding error.
_NEGLIGIBLE = 1e-4


def leave_out_errors(
    controls: Span, treatments: np.ndarray, residuals: np.ndarray, clustering: Clustering
) -> np.ndarray:
    """(n,), from the scaled residuals (n,) of a regression on the controls and the treatments.

    `treatments` is (k, n): an orthonormal basis for their residuals from the controls. What is
    fitted exactly gets an error of zero.
    """
    # Each row's leverage from the constant, or from the swept effects, which include it.
    constant_leverage: np.ndarray | float = 0.0
    absorbed_leverage: np.ndarray | float = 0.0
    if controls.swept is not None:
        absorbed_leverage = _fixed_effect_leverage(controls.swept, clustering)
    elif controls.weights is None:
        constant_leverage = 1 / controls.n
    else:
        constant_leverage = controls.weights / controls.n

    if not clustering.is_clustered:
        leverage = np.einsum("ai,ai->i", treatments, treatments)
        leverage += constant_leverage + absorbed_leverage
        if controls.basis.size:
            leverage += np.einsum("ij,ij->i", controls.basis, controls.basis)
        return residuals / _leave_out_divisor(leverage, treatments, clustering)

    residuals = residuals / np.where(
        absorbed_leverage > _FULL_LEVERAGE, np.inf, 1 - absorbed_leverage
    )
    constant = np.broadcast_to(np.sqrt(constant_leverage), controls.n)
    # (n, regressors).
    basis = np.column_stack([constant, treatments.T, controls.basis])
    errors = np.empty(controls.n)
    # `rows` is (clusters, size), for all the clusters of one size.
    for rows in clustering.rows_by_size():
        # A cluster's rows of the basis are USV', so H_gg = US²U'. Along each column of U the
        # residual is divided by 1 − s², and elsewhere it stays.
        # Axes: treatment a, cluster g, row i, direction k.
        directions, singular_values, _ = np.linalg.svd(basis[rows], full_matrices=False)
        treatment_parts = np.einsum("agi,gik->agk", treatments[:, rows], directions)
        divisor = _leave_out_divisor(singular_values**2, treatment_parts, clustering)
        along = np.einsum("gi,gik->gk", residuals[rows], directions)
        correction = np.einsum("gk,gik->gi", along / divisor - along, directions)
        errors[rows] = residuals[rows] + correction
    return errors * np.sqrt(1 - 1 / clustering.count)


def _leave_out_divisor(
    leverage: np.ndarray, treatments: np.ndarray, clustering: Clustering
) -> np.ndarray:
    """1 − leverage, or infinity for an exact fit. One that involves a treatment is refused."""
    if leverage.max() <= _FULL_LEVERAGE:
        return 1 - leverage
    fitted_exactly = leverage > _FULL_LEVERAGE
    if (np.abs(treatments[:, fitted_exactly]) > _NEGLIGIBLE).any():
        raise InfeasibleError(
            f"the effect rests on a single {clustering.noun}, so its standard error cannot be "
            "estimated"
        )
    return np.where(fitted_exactly, np.inf, 1 - leverage)


def _fixed_effect_leverage(effects: "FixedEffects", clustering: Clustering) -> np.ndarray:
    """(n,): 1 − Π(1 − the row's share of its level's weight), over the factors.

    That is exact for one factor and for a balanced panel. Effects that lie within clusters do not
    count, as they are left out together with their cluster.
    """
    product = np.ones(len(effects.weights))
    for factor in effects.factors:
        if not clustering.contains(factor):
            product *= 1 - effects.weights / np.bincount(factor, effects.weights)[factor]
    return 1 - product
