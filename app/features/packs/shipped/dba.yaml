name: dba
description: Health checks for one PostgreSQL database. They show no live query text and nothing from other databases.
allow: [pg_stat_statements]
tools:
  - name: dba_table_sizes
    description: The largest tables, with the bytes in their rows and in their indexes.
    parameters:
      - &limit {name: limit, type: integer, default: 20, minimum: 1, maximum: 500, description: Most rows to return}
    statement: |
      select relid::regclass as table_name, pg_total_relation_size(relid) as total_bytes,
             pg_table_size(relid) as table_bytes, pg_indexes_size(relid) as index_bytes,
             coalesce(nullif(reltuples, -1)::bigint, nullif(n_live_tup, 0)) as estimated_rows
      from pg_stat_user_tables join pg_class c on c.oid = relid order by 2 desc nulls last limit $1

  - name: dba_index_sizes
    description: The largest indexes, and how often each was scanned since statistics were reset.
    parameters: [*limit]
    statement: |
      select indexrelid::regclass as index_name, relid::regclass as table_name,
             pg_relation_size(indexrelid) as bytes, idx_scan as scans
      from pg_stat_user_indexes order by 3 desc nulls last limit $1

  - name: dba_unused_indexes
    description: Indexes that enforce nothing and were never scanned on this server. A replica may still use them.
    statement: |
      select indexrelid::regclass as index_name, relid::regclass as table_name, pg_relation_size(indexrelid) as bytes,
             pg_stat_get_db_stat_reset_time((select oid from pg_database where datname = current_database())) as since
      from pg_stat_user_indexes join pg_index using (indexrelid)
      where idx_scan = 0 and indisvalid and not (indisunique or indisexclusion or indisreplident)
      order by 3 desc

  - name: dba_duplicate_indexes
    description: Groups of indexes on one table with the same method, columns, order and predicate.
    statement: |
      select indrelid::regclass as table_name, array_agg(indexrelid::regclass order by indexrelid) as indexes,
             sum(pg_relation_size(indexrelid))::bigint as bytes
      from pg_index join pg_class c on c.oid = indexrelid
      where c.relnamespace not in ('pg_catalog'::regnamespace, 'pg_toast'::regnamespace)
      group by indrelid, relam, indnkeyatts, indkey::text, indclass::text, indcollation::text, indoption::text,
               pg_get_expr(indexprs, indrelid), pg_get_expr(indpred, indrelid)
      having count(*) > 1 order by 3 desc

  - name: dba_invalid_indexes
    description: Indexes that queries cannot use, because a concurrent build failed or is still running.
    statement: |
      select indexrelid::regclass as index_name, indrelid::regclass as table_name, pg_get_indexdef(indexrelid) as definition
      from pg_index where not indisvalid order by 1

  - name: dba_unindexed_foreign_keys
    description: Foreign keys whose columns lead no index. Deleting a referenced row then scans the whole table.
    statement: |
      select conrelid::regclass as table_name, conname as constraint_name, pg_get_constraintdef(k.oid) as definition,
             pg_table_size(conrelid) as table_bytes
      from pg_constraint k
      where contype = 'f' and conparentid = 0 and not exists (
        select from pg_index
        where indrelid = conrelid and indisvalid and indpred is null and indnkeyatts >= cardinality(conkey)
          and (indkey::smallint[])[0:cardinality(conkey) - 1] @> conkey)
      order by 4 desc

  - name: dba_vacuum_health
    description: The tables with the most dead rows, and when each was last vacuumed and analysed.
    parameters: [*limit]
    statement: |
      select relid::regclass as table_name,
             case when not is_standby then n_dead_tup end as dead_rows,
             case when not is_standby then n_live_tup end as live_rows,
             greatest(last_vacuum, last_autovacuum) as vacuumed_at, greatest(last_analyze, last_autoanalyze) as analyzed_at,
             case when is_standby then 'Unknown on a standby. Vacuum runs on the primary, so ask there.'
                  when greatest(last_vacuum, last_autovacuum) is null
                  then 'No vacuum since statistics were last reset, as a crash or a failover does.' end as note
      from pg_stat_user_tables, pg_is_in_recovery() is_standby order by 2 desc limit $1

  - name: dba_wraparound_risk
    description: The tables with the oldest transaction IDs. PostgreSQL stops accepting writes near 100 percent.
    parameters: [*limit]
    statement: |
      select oid::regclass as table_name, age(relfrozenxid) as xid_age, mxid_age(relminmxid) as multixact_age,
             round(100.0 * greatest(age(relfrozenxid), mxid_age(relminmxid)) / 2147483647, 2) as percent_used
      from pg_class where relkind in ('r', 'm', 't') order by 4 desc, 2 desc limit $1

  - name: dba_sequence_limits
    description: Sequences by how much of their range, or their column's, is used. Null means unused or not readable.
    parameters: [*limit]
    statement: |
      select sequence_name, last_value, bound,
             round(100 * (last_value::numeric - start_value) / nullif(bound::numeric - start_value, 0), 2) as percent_used
      from (
        select format('%I.%I', schemaname, sequencename) as sequence_name, last_value, start_value,
               case when increment_by > 0 then least(max_value, fits) else greatest(min_value, -fits) end as bound
        from pg_sequences s
        join pg_namespace n on n.nspname = schemaname
        join pg_class c on c.relnamespace = n.oid and c.relname = sequencename
        left join pg_depend d on d.objid = c.oid and d.classid = 'pg_class'::regclass and d.deptype in ('a', 'i')
        left join pg_attribute a on a.attrelid = d.refobjid and a.attnum = d.refobjsubid
        left join (values ('int2'::regtype, 32767), ('int4'::regtype, 2147483647)) narrow(type, fits) on type = atttypid
        where not cycle) sequences
      order by 4 desc nulls last limit $1

  - name: dba_blocking_locks
    description: Sessions that wait for a lock in this database, and the sessions that block them.
    statement: |
      with here as (
        select pid, relation, locktype from pg_locks
        where database = (select oid from pg_database where datname = current_database()))
      select w.pid as waiting_pid, pg_blocking_pids(w.pid) as blocked_by, w.locktype, w.mode,
             coalesce(w.relation, (select min(relation) from here where pid = w.pid and locktype = 'tuple'))::regclass
               as table_name,
             clock_timestamp() - w.waitstart as waiting_for
      from pg_locks w where not w.granted and w.pid in (select pid from here)
      order by w.waitstart

  - name: dba_slow_queries
    description: The normalised queries that took the most time in this database. Text is null where the role may not see it, and ends in [cut] where the rest could hold a literal.
    optional: true
    parameters: [*limit]
    # Utility statements and comments keep their literals, so only the start of a plain query is shown, up to any quote.
    # The one comment that is kept is PostgreSQL 18's own, for a list of values.
    statement: |
      select shown || case when length(shown) < length(btrim(query, E' \t\r\n')) then ' ...[cut]' else '' end as query,
             calls, round(total_exec_time) as total_ms, round(mean_exec_time::numeric, 2) as mean_ms, rows
      from pg_stat_statements, substring(
        query from $re$(?i)^\s*((?:select|with|insert|update|delete|merge)\M(?:/\*, \.\.\. \*/|(?!--|/\*|'|\$[a-z_$]).)*)$re$) shown
      where dbid = (select oid from pg_database where datname = current_database())
      order by total_exec_time desc limit $1
