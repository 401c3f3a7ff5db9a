"""Double machine learning (Chernozhukov et al., 2018).

A model names its nuisances, the conditional means that it needs. crossfit.py draws folds (folds.py)
and has learners predict each nuisance out of fold (nuisance.py) from the controls
(learner_controls.py). The model then turns the predictions into effects:

- plr.py: θ of the partially linear model, with or without instruments;
- aipw.py: the ATE and the ATT;
- iv.py: the LATE;
- panel.py: the ATT with absorbed effects.
"""
