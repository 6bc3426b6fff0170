/*
 * portable.c
 *	  Text for a value that reads the same under any settings.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/identity.h"
#include "image/portable.h"

/*
 * Fix every setting that a type's text depends on. Returns the level to pass to
 * AtEOXact_GUC().
 */
int
use_portable_settings(void)
{
	int level = NewGUCNestLevel();

	set_local("DateStyle", "ISO, YMD");
	set_local("IntervalStyle", "postgres");
	set_local("TimeZone", "UTC");
	set_local("extra_float_digits", "3");
	set_local("bytea_output", "hex");
	set_local("lc_monetary", "C");
	set_local("xmloption", "content");
	set_local("array_nulls", "on");
	set_local("quote_all_identifiers", "off");
	set_local("search_path", "pg_catalog, pg_temp");
	return level;
}

/* Common types whose text is the same under any settings, which are slow to change. */
bool
type_text_is_portable(Oid type)
{
	type = getBaseType(type);
	if (OidIsValid(get_element_type(type)))
		type = getBaseType(get_element_type(type));
	return type == JSONBOID || type == JSONOID || type == TEXTOID || type == VARCHAROID ||
		   type == INT8OID || type == INT4OID || type == INT2OID || type == NUMERICOID ||
		   type == BOOLOID || type == UUIDOID || type_is_enum(type);
}
