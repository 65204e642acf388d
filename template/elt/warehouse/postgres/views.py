"""Postgres will not change the type of a column that a view uses, and dbt's models are views."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from elt.errors import Refused

# The views over some columns, and the views over those, each after all that it reads,
# with the statements that make it again as it was.
DEPENDENT_VIEWS = """
with recursive dependent(view, depth) as (
    select rule.ev_class, 1
    from pg_depend
    join pg_rewrite rule on rule.oid = objid and classid = 'pg_rewrite'::regclass
    join pg_attribute on attrelid = refobjid and attnum = refobjsubid
    where refobjid = $1::regclass and attname = any($2)
    union
    select rule.ev_class, depth + 1
    from dependent
    join pg_depend on refobjid = view and classid = 'pg_rewrite'::regclass
    join pg_rewrite rule on rule.oid = objid and rule.ev_class <> view
)
select kind, name, array[
        format('create %s %s %s as %s', kind, name,
            'with (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(view)),
        format('comment on %s %s is %L', kind, name, obj_description(view, 'pg_class'))
    ]
    || array(select pg_get_indexdef(indexrelid) from pg_index where indrelid = view)
    || array(select pg_get_statisticsobjdef(oid) from pg_statistic_ext where stxrelid = view)
    || array(select pg_get_triggerdef(oid) from pg_trigger where tgrelid = view)
    || array(select pg_get_ruledef(oid) from pg_rewrite where ev_class = view and rulename <> '_RETURN')
    || array(
        select format('alter view %s alter %I set default %s', name, attname, pg_get_expr(adbin, view))
        from pg_attrdef join pg_attribute on attrelid = adrelid and attnum = adnum
        where adrelid = view)
    || array(
        select format('security label for %I on %s is %L', provider,
            coalesce('column ' || name || '.' || quote_ident(attname), kind || ' ' || name), label)
        from pg_seclabel left join pg_attribute on attrelid = objoid and attnum = objsubid
        where objoid = view and classoid = 'pg_class'::regclass)
    || array(  -- a new view gets the default privileges, which may have been revoked from the old
        select distinct format('revoke all on %s from %s', name,
            case grantee when 0 then 'public' else grantee::regrole::text end)
        from pg_default_acl, aclexplode(defaclacl)
        where defaclobjtype = 'r' and grantee not in (relowner, current_user::regrole))
    || array(
        select format('comment on column %s.%I is %L', name, attname, description)
        from pg_description join pg_attribute on attrelid = objoid and attnum = objsubid
        where objoid = view)
    || array(
        select format('grant %s %s on %s to %s %s', privilege_type, columns, name,
            case grantee when 0 then 'public' else grantee::regrole::text end,
            case when is_grantable then 'with grant option' end)
        from (
            select relacl as acl, '' as columns
            union all
            select attacl, format('(%I)', attname) from pg_attribute where attrelid = view
        ) as lists, aclexplode(acl))
    || format('alter %s %s owner to %s', kind, name, relowner::regrole)
from (select view, max(depth) as depth from dependent group by view) as views
join pg_class on pg_class.oid = view,
lateral (select view::regclass::text as name,
    case relkind when 'm' then 'materialized view' else 'view' end as kind) as named
order by depth
"""


@contextmanager
def views_set_aside(
    session: psycopg.Connection[Any], table: str, columns: list[str]
) -> Iterator[None]:
    """Drop the views and make them again, in the caller's transaction, so no reader sees a gap."""
    if not columns:
        yield
        return
    views = psycopg.RawCursor(session).execute(DEPENDENT_VIEWS, [table, columns]).fetchall()
    name = ""
    try:
        for kind, name, _ in reversed(views):
            session.execute(f"drop {kind} {name}")
        yield
        for _, name, statements in views:  # noqa: B007 (the message names it)
            for statement in statements:
                session.execute(statement)
    except (psycopg.ProgrammingError, psycopg.InternalError) as error:
        if not views:
            raise
        raise Refused(
            f"The type of {', '.join(columns)} in {table} must change, but the view {name} cannot "
            f"follow ({error.diag.message_primary}). Nothing changed. Drop that view and load again."
        ) from None
