-- Null: the one that was added first.
alter table tenant add column default_database text;

create table operator_token (
    id text primary key,
    name text not null,
    digest bytea not null unique,
    made_from text references operator_token,
    expires_at timestamptz not null,
    revoked_at timestamptz,
    last_used_at timestamptz,
    created_at timestamptz not null default now()
);

-- So that making a token does not add them again.
create table removed_member (
    tenant_id uuid not null references tenant on delete cascade,
    actor text not null,
    primary key (tenant_id, actor)
);

-- What an admin issued to others stops when they stop being one, and does not come back if they do.
create function revoke_issued() returns trigger language plpgsql as $$
begin
    update token set revoked_at = now()
    where tenant_id = new.tenant_id and new.id = any(issuers) and member_id <> new.id and revoked_at is null;
    return null;
end $$;

create trigger revoke_issued after update on member for each row
    when (old.role = 'admin' and (new.role <> 'admin' or new.suspended)) execute function revoke_issued();

update token k set revoked_at = now() from member a
where a.id = any(k.issuers) and a.tenant_id = k.tenant_id and a.id <> k.member_id and k.revoked_at is null
  and (a.role <> 'admin' or a.suspended);
