"""`act check`: a data set's statistics, errors and warnings. Nothing here imports torch."""
