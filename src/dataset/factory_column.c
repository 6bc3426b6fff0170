/*
 * factory_column.c
 *	  Which part of a factory's event has its children.
 *
 * It is an argument of addresses, or a field within one, as in "key.pool". Either may be in
 * arrays.
 */
#include "postgres.h"

#include "base/gate.h"
#include "base/query.h"
#include "dataset/events.h"
#include "dataset/factory_column.h"
#include "dataset/spec.h"
#include "dataset/table.h"

typedef struct Choices
{
	List *names;
	List *places;
	List *paths;
} Choices;

/* NOLINTBEGIN(misc-no-recursion): the parser's limit on depth bounds it */
static void
add_choices(Choices *choices, const AbiType *type, char *name, int place, List *path)
{
	ListCell *cell;

	while (type->kind == ABI_ARRAY)
		type = type->element;
	if (type->kind == ABI_ADDRESS)
		*choices =
			(Choices){lappend(choices->names, name), lappend_int(choices->places, place),
					  lappend(choices->paths, path)};
	foreach (cell, type->fields)
	{
		const AbiField *field = lfirst(cell);

		add_choices(choices, field->type, psprintf("%s.%s", name, field->key), place,
					lappend(list_copy(path), field->key));
	}
}
/* NOLINTEND(misc-no-recursion) */

static Choices
choices_in(Oid factory, char **named)
{
	const EventTable *table = table_describe(factory);
	char *declaration =
		private_string("SELECT spec ->> 'event' FROM reorg_guard.event_table_of($1)",
					   SQL_ARGS(oid_arg(factory)));
	const AbiEvent *event;
	Choices choices = {0};
	ListCell *cell;

	require_reader(factory, InvalidOid);
	if (declaration == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("%s cannot be a factory, since it has no events",
						qualified_name(factory)),
				 errhint("Have a trigger on it add the contracts to a watch list.")));
	event = abi_parse_event(declaration);
	foreach (cell, event->fields)
	{
		const AbiField *field = lfirst(cell);
		int place = LOG_COLUMNS + foreach_current_index(cell);

		/* Of an indexed array or tuple, a log has only the hash. */
		if (list_nth(table->written, place) != NULL &&
			(!field->indexed || field->type->kind == ABI_ADDRESS))
			add_choices(&choices, field->type, list_nth(table->written, place), place, NIL);
	}
	if (*named == NULL && list_length(choices.names) == 1)
		*named = linitial(choices.names);
	if (list_nth(table->written, COLUMN_ADDRESS) != NULL)
		add_choices(&choices, &(AbiType){ABI_ADDRESS},
					list_nth(table->written, COLUMN_ADDRESS), COLUMN_ADDRESS, NIL);
	return choices;
}

/* Returns the request with "factory_path". With no factory, the place is NO_COLUMN. */
Jsonb *
choose_factory_column(Jsonb *request, int *place)
{
	Oid factory = spec_relation(request, "factory");
	char *named = spec_string(request, "factory_column");
	Choices choices;
	int chosen;

	*place = NO_COLUMN;
	if (OidIsValid(factory) ? spec_member(request, "addresses") != NULL : named != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg(OidIsValid(factory) ? "both addresses and a factory are given"
											: "factory_column is given, and no factory"),
				 errhint("Give either addresses, or a factory and its column.")));
	if (!OidIsValid(factory))
		return request;
	choices = choices_in(factory, &named);
	chosen = named && choices.places ? column_place(choices.names, named) : NO_COLUMN;
	if (chosen == NO_COLUMN)
		ereport(
			ERROR,
			(errcode(named ? ERRCODE_UNDEFINED_COLUMN : ERRCODE_AMBIGUOUS_COLUMN),
			 named ? errmsg("the factory has no column \"%s\" of addresses", named)
				   : errmsg("cannot tell which of the factory's columns has its children"),
			 errhint("Pass factory_column, as one of %s.", quoted_list(choices.names))));
	*place = list_nth_int(choices.places, chosen);
	return spec_with_list(request, "factory_path", list_nth(choices.paths, chosen));
}
