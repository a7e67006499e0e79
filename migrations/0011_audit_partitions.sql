-- A summary stands for this many refused requests.
alter table audit add column count integer not null default 1;

-- The log is partitioned by time, so that retention drops tables. What it holds becomes the first partition: it is
-- read once, and neither copied nor indexed again.
alter table audit rename to audit_first;
alter index audit_pkey rename to audit_first_pkey;
create table audit (like audit_first including defaults, primary key (time, id)) partition by range (time);
create index on audit (tenant, time, id);
create index on audit (actor, time, id, tenant);
create index on audit (tenant, tool, time, id);
create index on audit (tenant, outcome, time, id) where outcome <> 'ok';
create index on audit (tenant, actor, time) where method = 'authenticate';
create index on audit (id);

do $$
declare
    next_id bigint := nextval(pg_get_serial_sequence('audit_first', 'id'));
    finish timestamptz := date_trunc('day', greatest(now(), (select max(time) from audit_first)), 'UTC') + '48 hours';
begin
    alter table audit_first alter id drop identity;
    execute format('alter table audit alter id add generated always as identity (start %s)', next_id);
    execute format('alter table audit attach partition audit_first for values from (minvalue) to (%L)',
                   to_json(finish) #>> '{}');
end $$;
create table audit_other partition of audit default;
