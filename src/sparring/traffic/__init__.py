"""Model calls: codecs, interception, scripts and recordings."""
