/*
 * view_columns.h
 *	  Take away a view's columns, so that CREATE OR REPLACE VIEW can give it others.
 */
#ifndef REORG_IMAGE_VIEW_COLUMNS_H
#define REORG_IMAGE_VIEW_COLUMNS_H

#include "nodes/pg_list.h"
#include "utils/acl.h"

/* What users have attached to a column. Either may be NULL. */
typedef struct ColumnExtras
{
	Acl *grants;
	char *comment;
} ColumnExtras;

extern bool view_has_dependents(Oid view);
extern void view_refuse_dependents(Oid view, int sqlstate);
extern void view_drop_dependents(Oid view);

extern List *view_remove_columns(Oid view);
extern void view_restore_extras(Oid view, AttrNumber column, const ColumnExtras *extras);

#endif
