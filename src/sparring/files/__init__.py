"""Reading JSONL, JSON, YAML and CSV as rows."""
