"""Lives beside whereabouts: counts what its IPPools hold, and writes Moorline's leases into them."""
