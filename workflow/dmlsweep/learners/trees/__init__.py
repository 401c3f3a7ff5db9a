"""Random forests and gradient boosting, on regression trees that numba kernels grow.

The trees are CART's (Breiman, Friedman, Olshen and Stone, 1984), on binned columns. To check the
statistics, read `forest.py`, `boosting.py` and the split criterion in `split_search.py`. The other
files are there for speed.

A forest's fit flows through the files in this order:

1. `forest.py` chooses the settings for each task, or `tuned_forest.py` searches for them.
2. `binning.py` turns each column into one-byte codes, once for all trees.
3. `workspace.py` allocates all the memory that growing a tree needs.
4. `forest.py` draws a bootstrap sample for each tree, with the generator in `splitmix.py`.
5. `forest_tree.py` grows the tree node by node. The rows to be predicted go down it as it grows,
   so no tree is ever stored. At each node:
   a. `column_search.py` draws the candidate columns, and picks the one with the best split. If
      there are hundreds, `shortlist.py` first narrows them down.
   b. `split_search.py` computes those columns' gains, and then the best one's threshold.
6. `forest.py` averages the trees' predictions.

`boosting.py` grows its trees with `boosting_tree.py`, on the same codes and with the same split
search. `xgb.py` boosts with the xgboost library instead, and `leaf_size.py` has the rule that both
use for the smallest leaf. `simd.py` gives the kernels their vector instructions.

Inside the kernels, an index is often cast to `np.uint64`, which spares numba's test for a negative
index.
"""
