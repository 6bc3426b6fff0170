/*
 * spec.c
 *	  Read the jsonb that defines an event table.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"

#include "dataset/spec.h"

/* This and the next give NULL if it is absent. */
JsonbValue *
spec_member(Jsonb *spec, const char *name)
{
	return getKeyJsonValueFromContainer(&spec->root, name, (int) strlen(name), NULL);
}

char *
spec_string(Jsonb *spec, const char *name)
{
	JsonbValue *value = spec_member(spec, name);

	return value ? pnstrdup(value->val.string.val, value->val.string.len) : NULL;
}

/* NIL if it is absent. One that is there must have something. */
List *
spec_strings(Jsonb *spec, const char *name)
{
	JsonbValue *array = spec_member(spec, name);
	uint32 count = array ? JsonContainerSize(array->val.binary.data) : 0;
	List *strings = NIL;

	for (uint32 i = 0; i < count; i++)
	{
		JsonbValue *value = getIthJsonbValueFromContainer(array->val.binary.data, i);

		if (value->type != jbvString)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("%s holds %s", name,
								   value->type == jbvNull ? "a NULL" : "an array"),
							errhint("Pass a plain list, as in ARRAY['a', 'b'].")));
		strings = lappend(strings, pnstrdup(value->val.string.val, value->val.string.len));
	}
	if (array != NULL && count == 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s is empty", name),
				 errhint("List at least one, or leave it out.")));
	return strings;
}

bool
spec_flag(Jsonb *spec, const char *name)
{
	JsonbValue *value = spec_member(spec, name);

	return value != NULL && value->val.boolean;
}

/* InvalidOid if it is absent. */
Oid
spec_relation(Jsonb *spec, const char *name)
{
	char *digits = spec_string(spec, name);

	return digits ? atooid(digits) : InvalidOid;
}

Jsonb *
spec_from_text(const char *json)
{
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));
}

static Jsonb *
with_json(Jsonb *spec, const char *name, const char *json)
{
	return DatumGetJsonbP(DirectFunctionCall2(
		jsonb_concat, JsonbPGetDatum(spec),
		JsonbPGetDatum(spec_from_text(psprintf("{\"%s\":%s}", name, json)))));
}

static char *
as_json(List *values)
{
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	foreach (cell, values)
	{
		appendStringInfoString(&json, json.len > 0 ? ", " : "");
		escape_json(&json, lfirst(cell));
	}
	return json.data;
}

Jsonb *
spec_with(Jsonb *spec, const char *name, const char *value)
{
	return with_json(spec, name, as_json(list_make1((void *) value)));
}

/* It is left out if it is empty. */
Jsonb *
spec_with_list(Jsonb *spec, const char *name, List *values)
{
	return values ? with_json(spec, name, psprintf("[%s]", as_json(values))) : spec;
}

/* For a hint. */
char *
quoted_list(List *names)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach (cell, names)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "",
						 quote_literal_cstr(lfirst(cell)));
	return list.data;
}
