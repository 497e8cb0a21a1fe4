"""Trial records and the results derived from them. Imports neither Ray nor Optuna."""
