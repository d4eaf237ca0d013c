"""Fits seeded, messy problems and judges each model from outside, by its public attributes."""
