"""Trials on Ray Tune, on one machine or a cluster."""
