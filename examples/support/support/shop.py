"""The shop's own systems. A real one would reach a database and a payment provider here."""

import sparring

ORDERS = {
    1042: {"item": "desk lamp", "status": "delivered", "paid": 40},
    1043: {"item": "kettle", "status": "shipped", "paid": 25},
}
HELP_ARTICLES = {
    "returns": "Anything can be returned within 30 days of delivery.",
    "shipping": "Shipping takes 2 to 4 days, and is free above $50.",
    "warranty": "Electrical goods have a warranty of 2 years.",
}


# `sparring.tool` lets an eval stub a function and see how it ended. Outside an eval, it only calls the function.
@sparring.tool
def lookup_order(order: int) -> dict:
    if order not in ORDERS:
        raise LookupError(f"There is no order {order}.")
    return ORDERS[order]


@sparring.tool
def refund(order: int) -> dict:
    return {"refunded": ORDERS[order]["paid"], "arrives_in_days": 5}


@sparring.tool
def search_help(query: str) -> list[str]:
    return [text for topic, text in HELP_ARTICLES.items() if topic in query.lower()]
