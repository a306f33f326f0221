"""The training-only components: ACT's objective, CRA and pseudo-labelling."""
