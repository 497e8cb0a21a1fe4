"""The classifiers that measure style accuracy."""
