"""A small tenant and a large one."""

from typing import NamedTuple

from bench.operated import Contents


class Size(NamedTuple):
    tenant: str
    entries: int
    """Tools, resources and prompts in the pack, each."""
    tables: int
    columns: int
    rows: int
    cell_bytes: int
    text_chars: int

    def contents(self) -> Contents:
        columns = ", ".join(f"n + {number} as column_{number}" for number in range(self.columns))
        script = f"""
            set synchronous_commit = off;
            create table item as select n as id, 'item ' || n as name, 0 as stock from generate_series(1, 1000) n;
            create table wide as select {columns} from generate_series(1, 100) n;
            create table document as
                select jsonb_agg(jsonb_build_object('id', md5(n::text), 'ok', true)) as body
                from generate_series(1, {self.cell_bytes} / 56) n;
            select format('create table %s_%s (id bigint, account_id integer, amount bigint, due_on date)',
                          (array['invoice', 'shipment', 'customer', 'payment', 'refund'])[1 + n % 5], n)
            from generate_series(1, {self.tables} - 3) n \\gexec
            analyze item"""
        count = {"name": "count", "type": "integer", "description": "How many."}
        completed = count | {"complete": "select id::text from item where starts_with(id::text, $1) limit 100"}
        statement = "select * from item order by id limit $1"
        prompt = {
            "parameters": [completed],
            "queries": [{"name": "items", "parameters": ["count"], "statement": statement}],
            "messages": [{"template": "{% for item in items %}- {{ item.name }}: {{ item.stock }}\n{% endfor %}"}],
        }
        read = {"parameters": [count], "statement": statement}
        named = [{"name": f"items_{number}", "description": "The first items."} for number in range(self.entries)]
        pack = {
            "name": "items",
            "tools": [each | read for each in named],
            "resources": [
                *(each | {"uri": f"items://{each['name']}", "statement": "table item"} for each in named[1:]),
                named[0] | read | {"uri": "items://first/{count}"},
            ],
            "prompts": [each | prompt for each in named],
        }
        return Contents(script, pack)


SIZES = (
    Size("small", entries=2, tables=10, columns=5, rows=1, cell_bytes=1000, text_chars=20),
    Size("large", entries=500, tables=5000, columns=500, rows=1000, cell_bytes=1_000_000, text_chars=8000),
)
