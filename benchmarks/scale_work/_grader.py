def said_something(example, session):
    return bool(session.transcript)
