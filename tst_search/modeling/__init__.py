"""Model code that generators, critics and metrics share."""
