"""The admission webhooks. They hand Moorline its pods, complete those, and arbitrate other schedulers' decisions."""
