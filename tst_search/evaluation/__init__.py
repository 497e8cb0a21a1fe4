"""Evaluation of style transfer outputs: metrics, objectives and the eligibility rule."""
