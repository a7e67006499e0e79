-- No foreign keys: the log outlives the tenants and members that it names.
create table audit (
    id bigint generated always as identity,
    time timestamptz not null,
    request_id text not null,
    method text not null,
    outcome text not null,
    tenant_id uuid,
    tenant text,
    actor text,
    credential text,
    client text,
    address text,
    tool text,
    database text,
    -- JSON, kept as text because jsonb refuses \u0000.
    arguments text,
    rows bigint,
    duration_ms double precision not null,
    primary key (time, id)
);
create index on audit (tenant, time, id);
-- With the tenant in it, an actor who is busy elsewhere is ruled out without reading the table.
create index on audit (actor, time, id, tenant);
create index on audit (tenant, tool, time, id);
create index on audit (tenant, outcome, time, id) where outcome <> 'ok';
create index on audit (tenant, actor, time) where method = 'authenticate';
-- Following the log and summing it up go by id.
create index on audit (id);
