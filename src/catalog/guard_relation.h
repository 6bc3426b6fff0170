/*
 * guard_relation.h
 *	  The user's table behind a guard: its columns, its indexes, and its name in SQL.
 */
#ifndef REORG_CATALOG_GUARD_RELATION_H
#define REORG_CATALOG_GUARD_RELATION_H

#include "catalog/guard.h"

/* How to name a guarded table's rows in SQL. */
typedef struct GuardSql
{
	const char *table;
	const char *ancestors; /* a subquery with its rows' heights and hashes, or NULL */
	const char *rows;	   /* both, for FROM */
	const char *height;
	const char *hash;		  /* NULL::text in a hashless table */
	const char *chain_filter; /* a condition, always; it also joins the ancestors */
	Oid height_type;
	Oid hash_type;
} GuardSql;

extern AttrNumber guard_column(const Guard *guard, Oid relid, const char *column);
extern Oid guard_column_type(const Guard *guard, const char *column,
							 bool (*is_usable)(Oid type));
extern GuardSql guard_sql(const Guard *guard);
extern GuardSql guard_sql_of_member(const Guard *guard, Oid member, bool alone);
extern bool guard_try_lock(const Guard *guard);
extern bool guard_is_cheap_to_probe(const Guard *guard);
extern bool has_foreign_members(Oid relid);
extern bool is_distributed(Oid relid);
extern bool may_be_remote(Oid relid);
extern bool has_other_writers(Oid relid);

#endif
