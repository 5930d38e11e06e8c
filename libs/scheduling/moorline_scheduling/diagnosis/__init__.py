"""A closer look at a pod that does not fit, for `explain`: which nodes fail why, and who is in the way."""
