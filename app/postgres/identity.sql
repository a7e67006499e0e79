-- Installs gatepost.actor(). Run it as an administrator; running it again is safe.
-- In a policy, write (select gatepost.actor()), so that it is checked once a query and not once a row.
begin;
set local client_min_messages = warning;

create schema if not exists gatepost;
grant usage on schema gatepost to public;

-- Row-level security with no policy holds even against pg_read_all_data. With no statistics and no TOAST
-- table, the key has no second copy.
create table if not exists gatepost.gatepost_identity_key (login name primary key, key bytea not null);
alter table gatepost.gatepost_identity_key
    enable row level security, alter key set statistics 0, alter key set storage plain;
-- Default privileges may have granted it to a role that bypasses row-level security.
do $$ begin
    execute (
        select format('revoke all on gatepost.gatepost_identity_key from %s',
                      concat_ws(', ', 'public', string_agg(distinct grantee::regrole::text, ', ')))
        from pg_class, aclexplode(relacl)
        where oid = 'gatepost.gatepost_identity_key'::regclass and grantee not in (0, relowner));
end $$;

create or replace function gatepost.sign(key bytea, message text) returns text
language sql immutable parallel safe return encode(
    sha256(substr(key, 65) || sha256(substr(key, 1, 64) || convert_to(message, 'UTF8'))), 'hex');

-- Good in this one transaction only, so a value that leaks cannot be replayed.
create or replace function gatepost.seal(key bytea, actor text) returns text
language sql stable parallel restricted return gatepost.sign(
    key, 'seal ' || pg_backend_pid()::text || ' ' || extract(epoch from now())::text || ' ' || actor) || actor;

-- The gateway calls this first in each transaction. The proof is a parameter, which callers' SQL cannot see.
create or replace function gatepost.enter(actor text, proof text) returns void
language plpgsql volatile security definer set search_path = pg_catalog, pg_temp as $$
declare
    secret bytea := (select key from gatepost.gatepost_identity_key where login = session_user);
begin
    if (gatepost.sign(secret, 'enter ' || actor) = proof) is not true then
        raise insufficient_privilege using message = 'The identity key in this database is not the gateway''s.',
            hint = 'An operator must run the output of `gatepost db identity-sql` again.';
    end if;
    perform set_config('gatepost.identity', gatepost.seal(secret, actor), true);
end $$;

-- The caller's actor. NULL for logins other than the gateway's; an error if the value was tampered with.
create or replace function gatepost.actor() returns text
language plpgsql stable parallel restricted security definer set search_path = pg_catalog, pg_temp as $$
declare
    secret bytea := (select key from gatepost.gatepost_identity_key where login = session_user);
    sealed text := current_setting('gatepost.identity', true);
begin
    if secret is null then
        return null;
    elsif (gatepost.seal(secret, substr(sealed, 65)) = sealed) is not true then
        raise insufficient_privilege using message = 'The caller''s identity is missing or was changed.';
    end if;
    return substr(sealed, 65);
end $$;

grant execute on function gatepost.enter, gatepost.actor to public;
