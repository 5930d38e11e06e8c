"""Why a pod waits: typed codes, bounded verdicts, and the one place that turns them into English."""
