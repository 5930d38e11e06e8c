"""The read-only page: `gathering` asks the fleet, `view` shapes the answers, `serving` sends them."""
