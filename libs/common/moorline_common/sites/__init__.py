"""The hub's record of its sites, which the scheduler and the ipam service share."""
