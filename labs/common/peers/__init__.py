"""The baselines in other libraries that two labs or more are compared with."""
