/*
 * layout.h
 *	  The columns that row images were written with.
 */
#ifndef REORG_CATALOG_LAYOUT_H
#define REORG_CATALOG_LAYOUT_H

#include "base/store.h"

typedef struct LayoutColumn
{
	char *name; /* NULL if it has been dropped */
	Oid type;	/* InvalidOid if it is stored as text */
	int32 typmod;
	bool is_key;
} LayoutColumn;

typedef struct Layout
{
	int64 id;
	int ncolumns;
	LayoutColumn *columns;
	int encoding;
	bool big_endian;
	bool outdated; /* its rows may be read, and not put back */

	/* Columns added since, and the text of the value that old rows were given. */
	int nadded;
	char **added_names;
	char **added_values;

	/* Enum labels renamed since, in order, and the column of each. */
	int nrelabeled;
	char **relabeled;
	char **old_labels;
	char **new_labels;
} Layout;

extern Layout *layout_of_table(Relation table);
extern void layout_register(Layout *layout, int64 guard_id);
extern Layout *layout_by_id(int64 guard_id, int64 id);
extern char *layout_present_label(const Layout *layout, const char *column, char *label);
extern void layouts_visit(int64 guard_id);
extern bool type_is_stored_raw(Oid type);

#endif
