-- Following the log goes by id.
create index on audit (id);

-- With the tenant in it, an actor who is busy elsewhere is ruled out without reading the table.
drop index audit_actor_time_id_idx;
create index on audit (actor, time, id, tenant);
