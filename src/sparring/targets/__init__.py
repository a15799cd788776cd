"""The Target protocol, and a file for each way of reaching an agent."""
