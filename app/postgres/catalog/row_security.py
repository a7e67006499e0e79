"""SQL conditions about row-level security, each on the pg_class row `c` and for the current role."""

HIDES_ALL_ROWS = """
    c.relrowsecurity and row_security_active(c.oid) and not exists (
        select from pg_policy p
        where p.polrelid = c.oid and p.polpermissive and p.polcmd in ('r', '*')
          and exists (select from unnest(p.polroles) r where r = 0 or pg_has_role(r, 'usage')))
"""

RUNS_AS_CALLER = "coalesce(c.reloptions::text ~* 'security_invoker=(t|on|1|y)', false)"

READS_HIDDEN_TABLE = f"""
    {RUNS_AS_CALLER} and exists (
        with recursive under(oid) as (
            select c.oid
            union
            select d.refobjid from under join pg_class c using (oid) join pg_rewrite w on w.ev_class = c.oid
            join pg_depend d on d.classid = w.tableoid and d.objid = w.oid and d.refclassid = c.tableoid
            where {RUNS_AS_CALLER})
        select from under join pg_class c using (oid) where {HIDES_ALL_ROWS})
"""

# PostgreSQL applies only the policies of the table that a query names.
SKIPS_PARENTS_POLICIES = """
    not c.relrowsecurity and exists (
        with recursive above(oid) as (
            select inhparent from pg_inherits where inhrelid = c.oid
            union
            select inhparent from above join pg_inherits on inhrelid = above.oid)
        select from above where row_security_active(above.oid))
"""

SAMPLES_GUARDED_ROWS = f"""
    c.relname in ('pg_stats', 'pg_stats_ext', 'pg_stats_ext_exprs') and exists (
        select from pg_inherits child join pg_class c on c.oid = child.inhrelid
        where has_any_column_privilege(c.oid, 'select') and {SKIPS_PARENTS_POLICIES})
"""
"""Whether `c` is a statistics view that would show values from a partition whose parent has policies."""
