"""Each thing that Sparring does, joined from the packages below."""
