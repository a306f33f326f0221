"""`act select`: selecting the pairs to label next."""
