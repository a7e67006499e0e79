-- The members through whose credentials a token came to be. None of them can be approved with it.
alter table token add column issuers uuid[] not null default '{}';

-- What became of each confirmation, so that a repeat gets the first outcome.
create table write_ledger (
    tenant_id uuid not null references tenant on delete cascade,
    id text not null,
    version text not null,
    entry text not null,  -- sealed: it can hold RETURNING rows
    created_at timestamptz not null default now(),
    primary key (tenant_id, id)
);

create table approval (
    id text primary key,
    tenant_id uuid not null,
    member_id uuid not null,
    digest text not null,
    summary text not null,
    plan text not null,
    state text not null default 'pending' check (state in ('pending', 'approved', 'denied', 'used', 'expired')),
    decided_by text,
    note text not null default '',
    created_at timestamptz not null default now(),
    expires_at timestamptz not null,
    foreign key (tenant_id, member_id) references member (tenant_id, id) on delete cascade
);
create unique index on approval (member_id, digest) where state in ('pending', 'approved', 'denied');
create index on approval (tenant_id, created_at);
