"""By a failure's topic, what a person in the console can do about it."""

NEXT_STEPS = {
    "existing tenant": "Search for it above.",
    "existing member": "A tenant admin can change the role on the Members page.",
    "no database": "Ask an operator.",
    "tasks off": "Ask an operator.",
    "replacement": "Tick the box to replace it.",
    "default database": "Make another the default first.",
    "missing table": "Search for it on the Schema page.",
    "missing task": "The Tasks page shows what there is.",
    "no ready task": "Try again later. The Tasks page shows what is held or waiting.",
    "missing artifact": "The task's page lists its artifacts.",
    "task waits": "The task's page lists them.",
    "task changed": "Somebody may have just changed it.",
    "lost lease": "Stop working on the task. Its page shows where it stands.",
    "bad cursor": "Start from the first page.",
}
