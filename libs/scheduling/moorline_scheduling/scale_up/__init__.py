"""Works out which node groups to grow, for the agent and for `plan` alike."""
