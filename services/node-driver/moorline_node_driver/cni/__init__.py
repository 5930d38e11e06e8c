"""Running CNI plugins, and being run as one."""
