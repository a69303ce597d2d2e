"""A farm on real services and weights, harmed at random while it works."""
