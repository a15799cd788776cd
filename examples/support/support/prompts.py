"""What the models are told: their instructions and their tools."""


def _tool(name: str, description: str, **parameters: str) -> dict:
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


SUPPORT_TOOLS = [
    _tool("lookup_order", "Get an order's item, status and price.", order="integer"),
    _tool("refund", "Refund an order. Look it up first.", order="integer"),
    _tool("ask_policy_expert", "Ask about returns, shipping or warranty.", question="string"),
]

# A small model calls tools only after it has seen one worked example.
_EXAMPLE_CALL = {"name": "lookup_order", "arguments": '{"order": 7}'}
SUPPORT_OPENING = [
    {"role": "system", "content": "You are a shop's support agent. Use your tools, and answer in one sentence."},
    {"role": "user", "content": "Where is order 7?"},
    {"role": "assistant", "tool_calls": [{"id": "example", "type": "function", "function": _EXAMPLE_CALL}]},
    {"role": "tool", "tool_call_id": "example", "content": '{"item": "mug", "status": "packed", "paid": 9}'},
    {"role": "assistant", "content": "Order 7 is packed."},
]

EXPERT_TOOLS = [_tool("search_help", "Search the shop's help articles.", query="string")]
EXPERT_OPENING = [{"role": "system", "content": "Answer only from the help articles. Search them first."}]
