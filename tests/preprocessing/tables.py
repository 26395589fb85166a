"""A table with every kind of column."""

import numpy as np
import pandas as pd


def create_customers(row_count, seed=0):
    """Return the table and its classes, which depend on the plan and the income."""
    rng = np.random.default_rng(seed)
    plan, is_rich = rng.choice(["basic", "family", "business"], row_count), rng.random(row_count) < 0.5
    table = pd.DataFrame(
        {
            "customer_id": 1000 + rng.permutation(row_count),
            "email": [f"person{row}@example.org" for row in range(row_count)],
            "income": (np.where(is_rich, 90_000, 30_000) + rng.normal(0, 6000, row_count)).round(2),
            "age": np.where(np.arange(row_count) % 9 == 4, np.nan, rng.integers(18, 80, row_count)),
            "plan": plan,
            "member": is_rich ^ (rng.random(row_count) < 0.1),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, row_count), "D"),
            "remark": [f"called about order {number}, twice" for number in rng.permutation(row_count)],
        }
    )
    return table, np.where(plan == "business", "firm", np.where(is_rich, "gold", "plain"))
