"""The ACLs that docs/kafka.md asks for, read from its table."""

import re

from tests.support.tools import ROOT

ROLES = ("all", "learner", "scorer")


def documented_acls(site, role):
    """Each as its operation, its kind of resource and its name, for a deployment's settings."""
    settings = site.settings
    names = {"INPUT": site.input, "OUTPUT": site.output, "NAME": site.name}
    names["LABELS"] = settings.get("labels")
    applies = {"yes": True, "": False, "with labels": "labels" in settings}
    applies["exactly once"] = settings.get("delivery") == "exactly-once"
    applies["with profiles"] = "entity" in settings
    acls = []
    for line in re.findall(
        r"^\| (?:Read|Write|Describe) \|.*", (ROOT / "docs/kafka.md").read_text(), re.M
    ):
        operation, resource, name, *needs = (cell.strip(" `") for cell in line.split("|")[1:-1])
        if applies[needs[ROLES.index(role)]]:
            acls.append((operation, resource, re.sub("[A-Z]+", lambda m: names[m[0]], name)))
    return acls


def least_privileged(cluster, site, role="all", without=(), listener="SASL"):
    """The settings of a new user who has exactly the documented ACLs, but for those `without`."""
    user, login = cluster.new_user(listener)
    cluster.grant(user, *(acl for acl in documented_acls(site, role) if acl not in without))
    return login | {"role": role}
