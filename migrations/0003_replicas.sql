-- A token bucket for each tenant and each member. Losing it in a crash only refills it.
create unlogged table rate_bucket (
    owner uuid primary key,
    tenant_id uuid not null references tenant on delete cascade,
    calls double precision not null,
    granted integer not null,
    refilled_at timestamptz not null
);

-- Takes up to `wanted` calls from a bucket that holds one minute's allowance.
create function lease_calls(bucket_owner uuid, bucket_tenant uuid, rate integer, wanted integer,
                            out granted integer, out retry_after double precision)
language sql as $$
    insert into rate_bucket as bucket
    values (bucket_owner, bucket_tenant, rate - wanted, wanted, clock_timestamp())
    on conflict (owner) do update set (calls, granted, refilled_at) = (
        select held - least(wanted, floor(held)), least(wanted, floor(held)), clock_timestamp()
        from least(rate, bucket.calls
             + greatest(0, extract(epoch from clock_timestamp() - bucket.refilled_at)) * rate / 60) as held)
    returning bucket.granted, (1 - bucket.calls) * 60 / rate
$$;

-- Only what a session chose after its handshake. Most sessions never get a row.
create table session (
    id text not null,
    member_id uuid not null,
    tenant_id uuid not null,
    log_level text not null default 'info',
    subscriptions text[] not null default '{}',
    updated_at timestamptz not null default now(),
    primary key (member_id, id),
    foreign key (tenant_id, member_id) references member (tenant_id, id) on delete cascade
);

-- A client's answer on its way to the process that asked. It may be too large for NOTIFY.
create unlogged table mailbox (
    question text primary key,
    tenant_id uuid not null references tenant on delete cascade,
    answer text not null,  -- sealed
    posted_at timestamptz not null default now()
);
