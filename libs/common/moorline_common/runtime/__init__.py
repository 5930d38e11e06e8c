"""What every service runs on: the clock, retries, work queues, controllers and logs."""
