create table tenant (
    id uuid primary key default gen_random_uuid(),
    name text not null unique,
    suspended boolean not null default false,
    -- Only the limits that an operator has set.
    limits jsonb not null default '{}',
    writes text not null default 'confirm' check (writes in ('off', 'confirm', 'approve')),
    tasks boolean not null default false,
    created_at timestamptz not null default now()
);

create table tenant_database (
    id bigint generated always as identity primary key,
    tenant_id uuid not null references tenant on delete cascade,
    name text not null,
    url text not null,  -- sealed
    write_url text,  -- sealed
    identity_key text,  -- sealed
    schemas text[] not null default '{}',
    allowed_functions text[] not null default '{}',
    -- Server and role of each URL, so that two tenants can be kept from sharing one.
    logins text[] not null,
    created_at timestamptz not null default now(),
    unique (tenant_id, name)
);

create table member (
    id uuid primary key default gen_random_uuid(),
    tenant_id uuid not null references tenant on delete cascade,
    actor text not null,
    role text not null check (role in ('reader', 'writer', 'admin')),
    is_agent boolean not null,
    suspended boolean not null default false,
    created_at timestamptz not null default now(),
    unique (tenant_id, actor),
    unique (tenant_id, id)
);

create table token (
    id text primary key,
    tenant_id uuid not null,
    member_id uuid not null,
    -- Only a personal or an access token is a bearer token. The others are traded for access tokens.
    kind text not null check (kind in ('personal', 'access', 'grant', 'client')),
    digest bytea not null unique,
    -- The tokens that it was made from. It is revoked when any of them is.
    lineage text[] not null,
    -- Null: whatever the member's role allows.
    scopes text[],
    label text not null default '',
    expires_at timestamptz not null,
    revoked_at timestamptz,
    last_used_at timestamptz,
    created_at timestamptz not null default now(),
    foreign key (tenant_id, member_id) references member (tenant_id, id) on delete cascade
);
create index on token (tenant_id, member_id);

-- Tells every gateway process to drop what it holds about a tenant. The argument names the tenant's id column.
create function announce_change() returns trigger language plpgsql as $$
begin
    perform pg_notify('gatepost', (to_jsonb(coalesce(new, old)) ->> tg_argv[0]) || ' changed ');
    return null;
end $$;

create trigger announce after update or delete on tenant
    for each row execute function announce_change('id');
create trigger announce after insert or update or delete on tenant_database
    for each row execute function announce_change('tenant_id');
create trigger announce after insert or update or delete on member
    for each row execute function announce_change('tenant_id');
create trigger announce after update of revoked_at, expires_at, scopes or delete on token
    for each row when (old.expires_at > now()) execute function announce_change('tenant_id');
