-- A tenant admin can type any address, so what they add is an invitation until the person has used or accepted it.
-- A 'former' member came in through a group, and is in no mapped one now.
alter table member add column origin text not null default 'added'
    check (origin in ('added', 'invited', 'group', 'former'));
create index on member (actor);

-- The first sign-in ties a member to one account, so that a reassigned email address gains nothing.
create table member_identity (
    tenant_id uuid not null,
    member_id uuid not null,
    issuer text not null,
    subject text not null,
    primary key (member_id, issuer),
    unique (issuer, subject, tenant_id),
    foreign key (tenant_id, member_id) references member (tenant_id, id) on delete cascade
);

create table group_mapping (
    tenant_id uuid not null references tenant on delete cascade,
    name text not null,
    role text not null check (role in ('reader', 'writer', 'admin')),
    primary key (name, tenant_id)
);
create trigger announce after insert or update or delete on group_mapping
    for each row execute function announce_change('tenant_id');

-- The provider's newest word on a member who came in through a group.
create table member_groups (
    member_id uuid primary key references member on delete cascade,
    names text[] not null,
    -- When the token that said so was issued, in seconds since 1970.
    as_of double precision not null
);

-- For counting what a member was issued in the last minute.
create index on token (member_id, created_at);

-- Belongs to no tenant: it is only a name and addresses, until somebody consents to it.
create table oauth_client (
    id text primary key,
    name text not null,
    redirect_uris text[] not null,
    secret_digest bytea,
    registered_from text,
    created_at timestamptz not null default now(),
    used_at timestamptz
);
create index on oauth_client (registered_from, created_at);
create index on oauth_client (created_at) where used_at is null;

-- An authorization code, which has a challenge, or a refresh token.
create table grant_secret (
    digest bytea primary key,
    grant_id text not null references token on delete cascade,
    client_id text not null references oauth_client on delete cascade,
    redirect_uri text,
    challenge text,
    replaces bytea,
    uses integer not null default 0,
    first_used_at timestamptz,
    expires_at timestamptz not null
);
create index on grant_secret (grant_id);
create index on grant_secret (client_id);

create table browser_session (
    digest bytea primary key,
    kind text not null check (kind in ('token', 'person', 'operator', 'operator link')),
    token_digest bytea references token (digest) on delete cascade,
    person jsonb,
    member_id uuid references member on delete set null,
    expires_at timestamptz not null
);
create index on browser_session (token_digest);
