"""A tool. The model sees its name, its docstring and its typed parameters."""


async def weekly_sales(ctx) -> dict[str, int]:
    """How many of each dish were sold last week."""
    return {"margherita": 131, "marinara": 84, "funghi": 52, "pesto": 47}
