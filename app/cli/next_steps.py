"""By a failure's topic, the command that helps."""

_LISTINGS = {
    "member": "member",
    "token": "token",
    "group mapping": "group",
    "database": "db",
    "pack": "pack",
    "upstream": "upstream",
    "approval": "approval",
    "waiting write": "approval",
    "operator token": "operator token",
    "operator session": "operator session",
}

NEXT_STEPS = {f"missing {kind}": f"See `gatepost {noun} list`." for kind, noun in _LISTINGS.items()} | {
    "missing tenant": "See `gatepost tenant list`, or add it with `gatepost tenant add`.",
    "existing tenant": "See it with `gatepost tenant show`.",
    "existing member": "Change the role with `gatepost member set`.",
    "existing database": "Change it with `gatepost db set`.",
    "removed member": "Add them again first, with `gatepost member add`.",
    "role from group": "Change the group's role, or give this member their own with `gatepost member add`.",
    "scope beyond role": "A token can only narrow its member's scopes. Change the role with `gatepost member set`.",
    "default database": "Make another the default first, with `gatepost db set TENANT NAME --default`.",
    "admin url": "Add --url - and paste it.",
    "needs provisioning": "Add --provision, or change your own role's grants.",
}
