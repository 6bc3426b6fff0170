/*
 * contract.c
 *	  reorg_load_contract(): a table for each event of an ABI.
 *
 * A table's name depends on the ABI alone, and not on its order or on the events that are
 * chosen.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/string.h"
#include "mb/pg_wchar.h"
#include "utils/varlena.h"

#include "base/query.h"
#include "base/result.h"
#include "dataset/api.h"
#include "dataset/events.h"
#include "dataset/spec.h"

#define ARG_ABI 2
#define VIEW_SUFFIX "_final"
#define LONGEST_NAME ((int) (NAMEDATALEN - sizeof(VIEW_SUFFIX)))
#define HASH_BYTES 4

/* As in "ERC20TokenAdded" to "erc20_token_added". */
static char *
in_snake_case(const char *name)
{
	StringInfoData out;

	initStringInfo(&out);
	for (const unsigned char *at = (const unsigned char *) name; *at != '\0'; at++)
	{
		if (isupper(*at) && out.len > 0 && at[-1] != '_' &&
			(!isupper(at[-1]) || islower(at[1])))
			appendStringInfoChar(&out, '_');
		appendStringInfoChar(&out, (char) pg_ascii_tolower(*at));
	}
	return out.data;
}

/* A letter for each argument. Events with one signature may differ in this. */
static char *
layout_of(const AbiEvent *event)
{
	char *layout = palloc0(list_length(event->fields) + 1);

	for (int i = 0; i < list_length(event->fields); i++)
		layout[i] = ((AbiField *) list_nth(event->fields, i))->indexed ? 'i' : 'd';
	return psprintf("%s%s", layout, event->is_anonymous ? "a" : "");
}

static bool
share_signature(const AbiEvent *one, const AbiEvent *other)
{
	return memcmp(one->signature_hash, other->signature_hash, ABI_WORD) == 0;
}

static bool
are_one_event(const AbiEvent *one, const AbiEvent *other)
{
	return share_signature(one, other) && strcmp(layout_of(one), layout_of(other)) == 0;
}

/* Overloads get the start of their hash. So does a name that is cut, or is a view's. */
static char *
table_name(const char *prefix, const AbiEvent *event, List *listed)
{
	char *own = in_snake_case(event->name);
	char *name = psprintf("%s_%s", prefix, own);
	bool needs_hash = strlen(name) > LONGEST_NAME || pg_str_endswith(name, VIEW_SUFFIX);
	bool needs_layout = false;
	char digits[2 * HASH_BYTES + 1] = "";
	char *suffix;
	ListCell *cell;

	foreach (cell, listed)
	{
		const AbiListed *other = lfirst(cell);
		const AbiEvent *namesake = strcmp(in_snake_case(other->name), own) == 0
									   ? abi_parse_event(other->declaration)
									   : event;

		needs_hash |= !are_one_event(event, namesake);
		needs_layout |= !are_one_event(event, namesake) && share_signature(event, namesake);
	}
	if (!needs_hash)
		return name;
	hex_encode((const char *) event->signature_hash, HASH_BYTES, digits);
	suffix = psprintf("_%s%s%.16s", digits, needs_layout ? "_" : "",
					  needs_layout ? layout_of(event) : "");
	return psprintf("%s%s",
					pnstrdup(name, pg_mbcliplen(name, (int) strlen(name),
												LONGEST_NAME - (int) strlen(suffix))),
					suffix);
}

/* By its name, which takes all its overloads, or by its signature. */
static bool
is_named(const AbiListed *listed, const char *name)
{
	const AbiEvent *named = strchr(name, '(') ? abi_parse_event(name) : NULL;

	return strcmp(listed->name, named ? named->name : name) == 0 &&
		   (named == NULL || share_signature(named, abi_parse_event(listed->declaration)));
}

static List *
named_events(List *listed, List *names)
{
	List *chosen = NIL;
	ListCell *name;
	ListCell *cell;

	foreach (name, names)
	{
		int before = list_length(chosen);

		foreach (cell, listed)
			if (is_named(lfirst(cell), lfirst(name)))
				chosen = lappend(chosen, lfirst(cell));
		if (list_length(chosen) == before)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("the ABI has no event \"%s\"", (char *) lfirst(name)),
							errhint("Its events are %s.", abi_event_names(listed))));
	}
	return chosen;
}

/* Each once, and parsed. */
static List *
chosen_events(List *listed, List *names)
{
	List *candidates = names ? named_events(listed, names) : listed;
	List *events = NIL;
	ListCell *outer;
	ListCell *inner;

	foreach (outer, candidates)
	{
		AbiEvent *event = abi_parse_event(((AbiListed *) lfirst(outer))->declaration);
		bool is_left_out = event->is_anonymous && names == NIL;

		if (is_left_out)
			ereport(NOTICE,
					(errmsg("anonymous event %s is skipped", event->name),
					 errhint("To load it, name it in events, and give its contracts.")));
		foreach (inner, events)
			is_left_out |= are_one_event(event, lfirst(inner));
		if (!is_left_out)
			events = lappend(events, event);
	}
	if (events == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the ABI has no events%s", listed ? " but anonymous ones" : ""),
				 listed
					 ? errhint("Its events are %s. Name them in events.",
							   abi_event_names(listed))
					 : errhint("Pass the ABI's JSON, a compiler's artifact, Etherscan's "
							   "reply, or declarations. "
							   "A proxy's events are in the ABI of its implementation.")));
	return events;
}

/* The logs of these are not an anonymous event's. */
static List *
other_signatures(List *listed)
{
	List *signatures = NIL;
	ListCell *cell;

	foreach (cell, listed)
	{
		const AbiEvent *event = abi_parse_event(((AbiListed *) lfirst(cell))->declaration);

		if (!event->is_anonymous)
			signatures = lappend(signatures, abi_event_signature(event));
	}
	return signatures;
}

/* Those of the columns that the event has. With none, all are kept, to be refused. */
static List *
watched_in(const AbiEvent *event, List *names)
{
	List *arguments = argument_columns(event);
	List *places = watchable_columns(event);
	List *own = NIL;
	ListCell *cell;

	foreach (cell, names)
		if (strcmp(lfirst(cell), "address") == 0 ||
			(column_place(arguments, lfirst(cell)) != NO_COLUMN &&
			 list_member_int(places, LOG_COLUMNS + column_place(arguments, lfirst(cell)))))
			own = lappend(own, lfirst(cell));
	return own ? own : names;
}

static void
event_error_context(void *event)
{
	errcontext("event %s, which can be left out by naming the others in events",
			   ((AbiEvent *) event)->name);
}

SQL_FUNCTION(reorg_load_contract);

Datum
reorg_load_contract(PG_FUNCTION_ARGS)
{
	Jsonb *request = request_of(fcinfo);
	RangeVar *prefix =
		makeRangeVarFromNameList(textToQualifiedNameList(PG_GETARG_TEXT_PP(0)));
	List *listed = abi_list_events(text_to_cstring(PG_GETARG_TEXT_PP(ARG_ABI)));
	List *events = chosen_events(listed, spec_strings(request, "events"));
	List *watch_on = spec_strings(request, "watch_on");
	List *unused = list_copy(watch_on);
	ReturnSetInfo *result = result_begin(fcinfo);
	ListCell *cell;

	request = spec_with(request, "prefix", prefix->relname);
	foreach (cell, events)
		unused = list_difference_ptr(unused, watched_in(lfirst(cell), watch_on));
	foreach (cell, events)
	{
		AbiEvent *event = lfirst(cell);
		ErrorContextCallback context = {error_context_stack, event_error_context, event};
		Jsonb *own =
			spec_with(request, "tbl",
					  quote_qualified_identifier(
						  prefix->schemaname, table_name(prefix->relname, event, listed)));
		StoreRow row = {0};

		own = spec_with(own, "event", abi_event_declaration(event));
		own = spec_with_list(own, "watch_on",
							 list_concat_copy(watched_in(event, watch_on), unused));
		own = spec_with_list(own, "other_events",
							 event->is_anonymous ? other_signatures(listed) : NIL);
		error_context_stack = &context;
		row_set(&row, 0, ObjectIdGetDatum(load_table(&events_dataset, own)));
		error_context_stack = context.previous;
		result_add(result, &row);
	}
	return (Datum) 0;
}
