"""The admission webhooks. One completes Moorline's own pods, and one arbitrates other schedulers' decisions."""
