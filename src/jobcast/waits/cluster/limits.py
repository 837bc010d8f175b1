"""Which of the limits on QOSs, accounts and users hold for a job.

Each limit comes from the first of these that sets it: the partition's QOS, the job's QOS, the user's association, and
the accounts above that. Only the accounts' totals all hold at once. A back end states its limits in these terms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jobcast.core.cluster import Association, Cluster, Limits, Partition, Policies, Qos
from jobcast.core.reasons import Reason, ReasonKind


class Bound(NamedTuple):
    amount: float
    setter: Reason | str  # A QOS, or "the account".


class Quota(NamedTuple):
    """A limit on the jobs that run at once."""

    holder: tuple[str, ...]  # Jobs with the same holder and resource share the quota.
    resource: str
    amount: float
    setter: Reason | str
    scope: str  # Whom the setter allows it, such as "one user".


@dataclass
class Rules:
    longest_s: Bound | None = None
    per_job: dict[str, Bound] = field(default_factory=dict)
    least_per_job: dict[str, Bound] = field(default_factory=dict)
    quotas: list[Quota] = field(default_factory=list)


def association_key(policies: Policies, account: str, user: str, partition: str) -> tuple[str, str, str] | None:
    return next(
        (key for key in ((account, user, partition), (account, user, "")) if key in policies.associations), None
    )


def lineage(policies: Policies, account: str) -> Iterator[tuple[str, Association]]:
    """An account and those above it."""
    seen = set()
    name: str | None = account
    while name and name not in seen:
        seen.add(name)
        association = policies.associations.get((name, "", ""), Association())
        yield name, association
        name = association.parent


def rules_for(cluster: Cluster, partition: Partition, user: str | None, account: str | None, qos: str | None) -> Rules:
    rules, policies = Rules(), cluster.policies
    if "limits" not in cluster.settings.enforced:
        return rules
    user, account = user or "", account or ""
    for setter, limits in (("the partition", partition.limits), ("the site", cluster.settings.limits)):
        _add_bounds(rules, limits, setter)
        holder = (setter, partition.name if limits is partition.limits else "")
        for scope, member, amounts in (
            ("one user", user, {**limits.per_user, **limits.of_users.get(user, {})}),
            ("all users together", "", limits.in_all),
        ):
            rules.quotas += [Quota((*holder, scope, member), *amount, setter, scope) for amount in amounts.items()]
    settled: set[tuple[str, str]] = set()
    names = [partition.qos, qos]
    for name in reversed(names) if policies.qos.get(qos or "", Qos()).overrides_partition_qos else names:
        if name is None or name not in policies.qos:
            continue
        limits = policies.qos[name].limits
        _add_bounds(rules, limits, ReasonKind.QOS(name))
        for scope, member, amounts in (
            ("one user", user, limits.per_user),
            ("one account", account, limits.per_account),
            ("all users together", "", limits.in_all),
        ):
            for resource, amount in amounts.items():
                if (scope, resource) not in settled:
                    settled.add((scope, resource))
                    rules.quotas.append(Quota((name, scope, member), resource, amount, ReasonKind.QOS(name), scope))

    levels = [((name, "", ""), association) for name, association in lineage(policies, account)]
    if user and (key := association_key(policies, account, user, partition.name)):
        levels.insert(0, (key, policies.associations[key]))
    for key, association in levels:
        _add_bounds(rules, association.limits, "the account")
        for resource, amount in association.limits.per_user.items():
            if ("one user", resource) not in settled:
                settled.add(("one user", resource))
                rules.quotas.append(Quota(("member", account, user), resource, amount, "the account", "one user"))
        setter, scope = ("the account", "this user") if key[1] else ("the site", "the account")
        for resource, amount in association.limits.in_all.items():
            if ("all users together", resource) not in settled:
                rules.quotas.append(Quota(("total", *key), resource, amount, setter, scope))
    return rules


def _add_bounds(rules: Rules, limits: Limits, setter: Reason | str) -> None:
    if rules.longest_s is None and limits.longest_s is not None:
        rules.longest_s = Bound(limits.longest_s, setter)
    for bounds, amounts in ((rules.per_job, limits.per_job), (rules.least_per_job, limits.least_per_job)):
        for resource, amount in amounts.items():
            bounds.setdefault(resource, Bound(amount, setter))
