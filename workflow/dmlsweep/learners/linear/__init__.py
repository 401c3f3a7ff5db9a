"""Linear and logistic regression, penalised or not."""
