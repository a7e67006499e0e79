create table upstream (
    id bigint generated always as identity primary key,
    tenant_id uuid not null references tenant on delete cascade,
    name text not null,
    -- Its URL and headers, either of which can hold a credential.
    access text not null,  -- sealed
    -- Empty: all of them.
    allowed_tools text[] not null,
    least_role text not null check (least_role in ('reader', 'writer', 'admin')),
    timeout double precision not null,
    max_bytes integer not null,
    -- What it last said that it offers, as JSON, so that no listing ever waits for it.
    catalog text,
    problem text,
    checked_at timestamptz not null default now(),
    unique (tenant_id, name)
);

create trigger announce
    after insert or update of access, allowed_tools, least_role, timeout, max_bytes, catalog or delete on upstream
    for each row execute function announce_change('tenant_id');
