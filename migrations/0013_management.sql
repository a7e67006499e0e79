-- Null: the one that was added first.
alter table tenant add column default_database text;

-- Hidden columns as they were typed. Only the database can tell which schema such a name leads to.
alter table tenant_database add column hidden_as text[] not null default '{}';

-- The actors who issued it and from whom it was taken over. They may still have a copy.
alter table token add column seen_by text[] not null default '{}';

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

-- Or an admin could use a token that they issued to take it over from themselves, come back, and keep it for good.
create function tie_issued() returns trigger language plpgsql as $$
begin
    update token set issuers = issuers || new.id
    where tenant_id = new.tenant_id and new.actor = any(seen_by) and new.id <> all(issuers);
    return null;
end $$;

create trigger tie_issued_to_new after insert on member for each row
    when (new.role = 'admin') execute function tie_issued();
create trigger tie_issued after update on member for each row
    when (new.role = 'admin' and not new.suspended and new.origin <> 'former'
          and (old.role <> 'admin' or old.suspended or old.origin = 'former')) execute function tie_issued();

update token k set revoked_at = now() from member a
where a.id = any(k.issuers) and a.tenant_id = k.tenant_id and a.id <> k.member_id and k.revoked_at is null
  and (a.role <> 'admin' or a.suspended);
