create table pack (
    tenant_id uuid not null references tenant on delete cascade,
    name text not null,
    -- The checked file as JSON, in the shape that `gatepost pack schema` prints.
    definition text not null,
    updated_at timestamptz not null default now(),
    primary key (tenant_id, name)
);

create trigger announce after insert or update or delete on pack
    for each row execute function announce_change('tenant_id');
