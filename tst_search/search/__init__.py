"""The search algorithm: trial lifecycle, budget, samplers and pruner. It needs no Ray or MLflow."""
