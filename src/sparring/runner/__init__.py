"""Discovery, the bounded pool, timeouts and resuming."""
