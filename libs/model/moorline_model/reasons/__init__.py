"""Why a pod waits: the codes, how they are classified, and their English."""
