/*
 * matching.c
 *	  The filter that a user's addresses and "matching" ask for.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "base/hash_key.h"
#include "dataset/events.h"
#include "dataset/matching.h"

#define MOST_QUOTED 80
#define MOST_ADDRESSES 100000

void
parse_address(const char *text, size_t length, uint8 *bytes)
{
	if (length != 2 + 2 * ABI_ADDRESS_BYTES || pg_strncasecmp(text, "0x", 2) != 0 ||
		!bytes_from_hex(text + 2, ABI_ADDRESS_BYTES, bytes))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("\"%.*s\" is not an address",
							   pg_mbcliplen(text, (int) length, MOST_QUOTED), text),
						errhint("Write each as 0x and 40 hex digits, in any case.")));
}

/* NULL if there are none. */
AddressSet *
addresses_from_list(List *texts)
{
	AddressSet *set = texts ? addresses_create() : NULL;
	uint8 bytes[ABI_ADDRESS_BYTES];
	ListCell *cell;

	if (list_length(texts) > MOST_ADDRESSES)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("addresses lists %d contracts, and may list %d", list_length(texts),
						MOST_ADDRESSES),
				 errhint("Keep them in a table, and pass that watch list as watch.")));
	foreach (cell, texts)
	{
		parse_address(lfirst(cell), strlen(lfirst(cell)), bytes);
		addresses_add(set, bytes, 0);
	}
	list_free_deep(texts);
	return set;
}

/* By its name in the declaration, or by its column's. */
static const AbiField *
matched_argument(const AbiEvent *event, const char *name)
{
	List *columns = argument_columns(event);
	StringInfoData indexed;
	ListCell *cell;
	int place = column_place(columns, name);

	initStringInfo(&indexed);
	foreach (cell, event->fields)
	{
		const AbiField *field = lfirst(cell);

		if (place >= 0 ? place == foreach_current_index(cell)
					   : field->name != NULL && strcmp(field->name, name) == 0)
			return field;
		if (field->indexed)
			appendStringInfo(&indexed, "%s\"%s\"", indexed.len > 0 ? ", " : "",
							 (char *) list_nth(columns, foreach_current_index(cell)));
	}
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("event %s has no argument \"%s\" to match", event->name, name),
					indexed.len > 0 ? errhint("Its indexed arguments are %s.", indexed.data)
									: errhint("It has no indexed argument, so leave out "
											  "\"matching\".")));
}

static void
refuse_matching(const char *what)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("matching %s", what),
			 errhint("Write it as in '{\"to\": [\"0x...\", \"0x...\"]}', with a value "
					 "or a list of them for each indexed argument.")));
}

static void
match_argument(LogFilter *filter, const AbiField *field, const JsonbValue *value)
{
	bool is_list = value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data);
	int count = is_list ? (int) JsonContainerSize(value->val.binary.data) : 1;
	Topics topics = {palloc((Size) count * ABI_WORD), count};

	if (count == 0)
		refuse_matching("has an empty list, which no log could match");
	for (int i = 0; i < count; i++)
		abi_encode_topic(field,
						 is_list ? getIthJsonbValueFromContainer(value->val.binary.data, i)
								 : value,
						 topics.values[i]);
	if (filter->topics[field->topic].count > 0)
		refuse_matching("names one argument twice");
	filter_set_topics(filter, field->topic, topics);
}

/* For any contract. Raises an error for whatever a user can get wrong. */
LogFilter
event_filter(const AbiEvent *event, Jsonb *matching)
{
	LogFilter filter = {NULL};
	Topics signature = {palloc(ABI_WORD), 1};
	JsonbIterator *members;
	JsonbIteratorToken token;
	JsonbValue value;
	const AbiField *field = NULL;

	memcpy(signature.values, event->signature_hash, ABI_WORD);
	if (!event->is_anonymous)
		filter_set_topics(&filter, 0, signature);
	if (matching == NULL)
		return filter;
	if (!JB_ROOT_IS_OBJECT(matching))
		refuse_matching("is not a JSON object");

	members = JsonbIteratorInit(&matching->root);
	while ((token = JsonbIteratorNext(&members, &value, true)) != WJB_DONE)
		if (token == WJB_KEY)
			field = matched_argument(event,
									 pnstrdup(value.val.string.val, value.val.string.len));
		else if (token == WJB_VALUE && field != NULL)
			match_argument(&filter, field, &value);
	return filter;
}
