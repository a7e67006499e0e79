-- Whose a token was, so that calls with it are still put down to them once their member or tenant is removed.
create table removed_token (
    digest bytea primary key,
    tenant_id uuid not null,
    tenant text not null,
    actor text not null,
    credential text not null,
    expires_at timestamptz not null
);

create function remember_tokens() returns trigger language plpgsql as $$
begin
    insert into removed_token
    select k.digest, t.id, t.name, m.actor,
           case when k.kind = 'access' then k.lineage[cardinality(k.lineage)] else k.id end, k.expires_at
    from member m join tenant t on t.id = m.tenant_id join token k on (k.tenant_id, k.member_id) = (t.id, m.id)
    where (m.id = old.id or m.tenant_id = old.id) and k.expires_at > now()
    on conflict do nothing;
    return old;
end $$;

create trigger remember before delete on member for each row execute function remember_tokens();
create trigger remember before delete on tenant for each row execute function remember_tokens();
