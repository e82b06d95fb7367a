"""The parts of the supervisor that run inside each rank: the guard, the heartbeat and the capture of errors."""
