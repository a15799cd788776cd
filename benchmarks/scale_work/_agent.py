async def agent(message, ctx):
    ctx.tool_call("lookup_order", {"order": message}, output={"status": "packed"})
    return f"Order {message} ships today."
