"""The way of a pending pod into a cluster: the queue, the scheduling cycle, the commit and its follow-up."""
