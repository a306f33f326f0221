"""Estimators of a pair's `ScenePrior`, from pixel statistics or a vision-language model."""
