"""Allowing for what a live scheduler states and the history cannot show.

The model has learned the usual effect of a site's rules, so the plan within the stated pools overrules it only where
that plan disagrees widely with the model's own simulation.
"""

import numpy as np

from jobcast.core.forecasts import MEDIAN_COLUMN, Distributions, Floats, Mask
from jobcast.waits.models.default import around_plan
from jobcast.waits.queue.stated import NOTABLE_DELAY_S, StatedPlan


def overruled(
    learned: Distributions, plan: StatedPlan, simulated_s: Floats, from_plan: Mask, *, is_new: bool
) -> Distributions:
    quantiles_s = learned.quantiles_s.copy()
    # A limit binds, or nodes are drained.
    later = plan.is_held_by_policy | (plan.on_hardware_s > 4 * simulated_s + NOTABLE_DELAY_S)
    if (later | from_plan).any():
        planned_s = around_plan(plan.expected_s, plan.on_limits_s).quantiles_s
        quantiles_s[from_plan] = planned_s[from_plan]
        quantiles_s[later] = np.maximum(quantiles_s, np.minimum(planned_s, plan.on_limits_s[:, None]))[later]
    # There is more room than was ever seen in use. A job that is already pending shows that room is not enough.
    at_once = is_new & (plan.on_limits_s == 0) & (simulated_s > NOTABLE_DELAY_S)
    quantiles_s[at_once, : MEDIAN_COLUMN + 1] = 0
    return Distributions(np.maximum(quantiles_s, plan.earliest_s[:, None]))
