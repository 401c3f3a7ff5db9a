"""Double machine learning: cross-fitting, and the models that it serves."""
