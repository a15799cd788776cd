"""What authors touch: the decorator, config, context, sessions and turns."""
