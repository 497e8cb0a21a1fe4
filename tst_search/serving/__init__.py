"""Inference on raw text: the `transfer` API and command, and the MLflow model."""
