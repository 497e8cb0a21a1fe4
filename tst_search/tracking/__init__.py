"""MLflow logging and its user interface."""
