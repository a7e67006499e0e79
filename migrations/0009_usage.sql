-- The audit log summed up, so that a chart reads a few thousand rows however many calls there were.
create table usage (
    tenant_id uuid not null,
    grain text not null check (grain in ('minute', 'hour', 'day')),
    period timestamptz not null,
    actor text not null,
    tool text not null,
    calls bigint not null,
    errors bigint not null,
    total_ms double precision not null,
    max_ms double precision not null,
    primary key (tenant_id, grain, period, actor, tool)
);

-- One row. Processes commit audit ids out of order, so an id is summed only a while after it was first seen.
create table usage_progress (
    summed_id bigint not null,
    seen_id bigint not null,
    seen_at timestamptz not null
);
insert into usage_progress values (0, 0, now());
