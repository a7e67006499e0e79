"""Messages that were written for the command line or for an agent, as a person in the console should read them."""

import re

_IN_THE_CONSOLE = {
    r"See (the ids in )?`gatepost \w+ list`.*": "It may have been removed, or the name may be mistyped.",
    r"See it with `gatepost tenant show \S+`": "Search for it above",
    r"Change the role with `gatepost member set`": "A tenant admin can change the role on the Members page",
    r"give this member their own with `gatepost member add`": "add this member to the tenant directly",
    r"An operator can (add one|run) .*`gatepost (db add|tenant set) .*": "Ask an operator.",
    r"Change it with `gatepost db set`": "Choose another name, or remove that one first",
    r"`--provision`": "the admin's login box",
    r"with --schema": 'with "Only these schemas"',
    r"Call describe_schema with .*": "Search for it on the Schema page.",
    r"(?<=\. )list_tasks shows": "The Tasks page shows",
    r"(?<=\. )get_task (?=shows|lists)": "The task's page ",
    r"See get_task\.": "Somebody may have just changed it.",
    r"Ask again without it\.": "Start from the first page.",
}


def reworded(text: str) -> str:
    for pattern, replacement in _IN_THE_CONSOLE.items():
        text = re.sub(pattern, replacement, text)
    return text
