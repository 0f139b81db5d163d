"""The dishes, and a tool that looks through them."""

DISHES = {
    "margherita": {"tomatoes", "mozzarella", "basil"},
    "marinara": {"tomatoes", "garlic", "oregano"},
    "funghi": {"tomatoes", "mozzarella", "mushrooms"},
    "pesto": {"basil", "mozzarella", "pine nuts"},
}


async def dishes_with(ctx, ingredient: str) -> dict[str, bool]:
    """For each dish on the menu, whether it needs this ingredient."""
    return {dish: ingredient.lower() in ingredients for dish, ingredients in DISHES.items()}
