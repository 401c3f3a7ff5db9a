import numpy as np
import pandas as pd
import pytest

from dmlsweep.core.clustering import Clustering
from dmlsweep.core.levels import codes_of


def uneven(seed, n=90):
    rng = np.random.default_rng(seed)
    return rng, Clustering(n, codes_of(rng.integers(25, size=n)))


@pytest.mark.parametrize("seed", range(5))
def test_sums_and_means_are_those_of_pandas(seed):
    rng, clustering = uneven(seed)
    columns = rng.standard_normal((3, clustering.n))
    grouped = pd.DataFrame(columns.T).groupby(clustering.labels)
    assert np.allclose(clustering.sums(columns), grouped.sum().T)
    assert np.allclose(clustering.means(columns[0]), grouped.mean()[0])


def test_independent_rows_are_clusters_of_one():
    values = np.random.default_rng(0).standard_normal(40)
    rows, singles = Clustering(40), Clustering(40, np.arange(40))
    assert rows.count == singles.count
    assert np.array_equal(rows.sums(values), singles.sums(values))
    assert rows.degrees_of_freedom(values) == singles.degrees_of_freedom(values)
    assert rows.design_effect(values) == singles.design_effect(values) == 1


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_clusters_whole_and_balance_the_strata(seed):
    rng, clustering = uneven(seed)
    treated = rng.random(clustering.count) < 0.4
    folds = clustering.folds(rng, 4, treated[clustering.codes])
    by_cluster = pd.Series(folds).groupby(clustering.labels)
    assert (by_cluster.nunique() == 1).all()
    counts = pd.crosstab(by_cluster.first().to_numpy(), treated)
    assert (counts.max() - counts.min() <= 1).all()


def test_degrees_of_freedom_count_the_clusters_that_carry_weight():
    clustering = Clustering(60, np.arange(60) // 3)
    assert clustering.degrees_of_freedom(np.ones(60)) == pytest.approx(19)
    assert clustering.degrees_of_freedom(1.0 * (np.arange(60) < 15)) == pytest.approx(4)


def test_a_subset_is_numbered_afresh():
    subset = Clustering(6, np.array([0, 0, 1, 2, 2, 3])).at(np.array([0, 3, 4]))
    assert (subset.n, subset.count, subset.sizes.tolist()) == (3, 2, [1, 2])


def test_intraclass_correlations_and_the_design_effect():
    rng, labels = np.random.default_rng(0), np.arange(20_000) // 10
    own, shared = rng.standard_normal(20_000), rng.standard_normal(2000)[labels]
    clustering = Clustering(20_000, labels)
    found = clustering.intraclass_correlations(np.array([own, own + shared, shared]))
    assert found == pytest.approx([0, 0.5, 1], abs=0.03)
    assert clustering.design_effect(shared) == pytest.approx(10)
