create table signing_key (
    id text primary key,
    purpose text not null check (purpose in ('receipt', 'assertion')),
    public_key text not null,
    private_key text,  -- sealed, and dropped when the key is retired
    created_at timestamptz not null default now(),
    retired_at timestamptz
);
create unique index on signing_key (purpose) where retired_at is null;

-- Actors are kept by name, so that the record outlives its members.
create table task (
    tenant_id uuid not null references tenant on delete cascade,
    id text not null,
    -- Age. A task's dependencies are all older, so locking in this order cannot deadlock.
    number bigint generated always as identity,
    key text,
    title text not null,
    description text not null,
    priority integer not null,
    assignee text,
    status text not null default 'open' check (status in ('open', 'leased', 'parked', 'done', 'accepted', 'cancelled')),
    -- How many dependencies are not done. Counted here so that the ready tasks can have an index.
    waiting_on integer not null check (waiting_on >= 0),
    holder text,
    lease_digest bytea,
    lease_seconds integer,
    claimed_at timestamptz,
    expires_at timestamptz,
    expiries integer not null default 0,
    completed_by text,
    created_by text not null,
    created_at timestamptz not null default now(),
    primary key (tenant_id, id),
    check (num_nonnulls(holder, lease_digest, expires_at) = case when status = 'leased' then 3 else 0 end)
) with (autovacuum_vacuum_scale_factor = 0.01);
create unique index on task (tenant_id, key) where key is not null;
create index on task (tenant_id, status, number);
create index on task (tenant_id, assignee, status, number) where assignee is not null;
create index task_ready on task (tenant_id, coalesce(assignee, ''), priority desc, number)
    where status = 'open' and waiting_on = 0;
create index on task (expires_at) where status = 'leased';

create table task_dependency (
    tenant_id uuid not null,
    task_id text not null,
    depends_on text not null,
    primary key (tenant_id, task_id, depends_on),
    foreign key (tenant_id, task_id) references task on delete cascade,
    foreign key (tenant_id, depends_on) references task on delete cascade
);
create index on task_dependency (tenant_id, depends_on);

create table task_event (
    tenant_id uuid not null,
    task_id text not null,
    id bigint generated always as identity,
    time timestamptz not null default clock_timestamp(),
    actor text not null,
    event text not null,
    note text,
    primary key (tenant_id, task_id, id),
    foreign key (tenant_id, task_id) references task on delete cascade
);

create table task_artifact (
    tenant_id uuid not null,
    task_id text not null,
    number integer not null,
    name text not null,
    content text,
    url text,
    sha256 text not null,
    added_by text not null,
    primary key (tenant_id, task_id, number),
    foreign key (tenant_id, task_id) references task on delete cascade,
    check (num_nonnulls(content, url) = 1)
);

-- The end of each tenant's hash chain. Its row lock puts completions in order.
create table receipt_chain (
    tenant_id uuid primary key references tenant on delete cascade,
    length bigint not null,
    head text
);

create table receipt (
    tenant_id uuid not null,
    sequence bigint not null,
    task_id text not null,
    lease_digest bytea not null,
    jws text not null,
    primary key (tenant_id, sequence),
    unique (tenant_id, task_id, lease_digest),
    foreign key (tenant_id, task_id) references task on delete cascade
);

create function announce_task() returns trigger language plpgsql as $$
begin
    perform pg_notify('gatepost', new.tenant_id || ' updated task://' || new.id);
    return null;
end $$;
create trigger announce after update on task for each row execute function announce_task();
