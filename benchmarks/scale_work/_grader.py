def said_something(output):
    return bool(output)
