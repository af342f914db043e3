"""The parts of a plan that only a spec with `stages` has."""

from dataclasses import replace

from tunelock.planning.plan import Plan, PlannedStep
from tunelock.runs.costs import CostEstimate
from tunelock.runs.staged import Staged
from tunelock.spec.root import Spec


def after_stage(plan: Plan, *, has_failed_gate: bool) -> PlannedStep:
    """Return what the next stage's `submit` does, where this stage has no model to hand on."""
    if has_failed_gate:
        return PlannedStep(action="blocked", why=[f"The stage {plan.stage} has failed its gate."])
    if plan.steps["submit"].action in ("blocked", "unknown"):
        return PlannedStep(action=plan.steps["submit"].action, why=[f"See the stage {plan.stage}."])
    return PlannedStep(action="run", why=[f"It starts from the new model of {plan.stage}."])


def awaiting_steps(submit: PlannedStep, spec: Spec, staged: Staged) -> dict[str, PlannedStep]:
    """Plan the steps from `submit` on, for a stage whose model is still to be trained."""
    after = PlannedStep(action=submit.action)
    evaluate = after if staged.evaluation.get("suites") else PlannedStep(action="skipped")
    steps = {"submit": submit, "wait": after, "download": after, "evaluate": evaluate}
    return steps | {name: after for name in ("export", "publish") if getattr(spec, name)}


def combined(plans: list[Plan]) -> Plan:
    """Return the plan of a whole chain."""
    checks = [
        replace(finding, message=f"Stage {plan.stage}: {finding.message}")
        for plan in plans
        for finding in plan.checks
    ]
    to_submit = (plan for plan in plans if plan.steps["submit"].action != "cached")
    whole = {
        "stages": plans,
        "checks": checks,
        "cost": _total([plan.cost for plan in plans if plan.cost]),
        "request": next(to_submit, plans[-1]).request,
    }
    return plans[-1].model_copy(update=whole)


def _total(costs: list[CostEstimate]) -> CostEstimate | None:
    """Return the worst case of all stages, which their one budget caps."""
    if not costs:
        return None
    budget = min((cost.budget for cost in costs if cost.budget), default=None)
    total = CostEstimate(budget=budget, spent=max(cost.spent for cost in costs))
    if unbounded := next((cost for cost in costs if cost.most is None), None):
        total.bound = unbounded.bound or "a machine's price is unknown"
        return total
    most = round(sum(cost.most or 0 for cost in costs), 6)
    is_capped = budget is not None and budget <= most
    total.most, total.bound = (budget, "the budget") if is_capped else (most, "their sum")
    return total
