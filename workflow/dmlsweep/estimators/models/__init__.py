"""A model names its nuisances, and turns their predictions into estimates."""
