"""Short ways to move a task along."""


def create(caller, title="A task", **details):
    return caller.call("create_task", title=title, **details)["task_id"]


def claim(caller, task_id=None, **options):
    """What every call by the holder takes."""
    claimed = caller.call("claim_task", task_id=task_id, **options)
    return {"task_id": claimed["task_id"], "lease": claimed["lease"]}


def finish(caller, task_id=None):
    return caller.call("complete_task", **claim(caller, task_id), summary="Done")["receipt"]


def run_out(tenant, task_id):
    """Ends the lease now, as time would."""
    sql = "update task set expires_at = now() where tenant_id = $1 and id = $2 and status = 'leased'"
    tenant.deployment.database.fetch(sql, tenant.id, task_id)
