/*
 * filter.c
 *	  Which logs belong in an event table, and how to ask a node for them.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/hash_key.h"
#include "events/columns.h"
#include "events/filter.h"

/* geth's limit for addresses, and for the values of one topic. */
#define MOST_IN_A_CALL 1000

static int
compare_words(const void *one, const void *other)
{
	return memcmp(one, other, ABI_WORD);
}

static AddressSet *
parse_addresses(List *addresses)
{
	AddressSet *set = addresses_create();
	ListCell *cell;

	foreach (cell, addresses)
	{
		const char *text = lfirst(cell);
		uint8 bytes[ABI_ADDRESS_BYTES];

		if (strlen(text) != 2 + 2 * sizeof(bytes) || pg_strncasecmp(text, "0x", 2) != 0 ||
			!bytes_from_hex(text + 2, sizeof(bytes), bytes))
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("\"%.80s\" is not an address", text),
							errhint("Write each as 0x and 40 hex digits, in any case.")));
		addresses_add(set, bytes, 0);
	}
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
match_argument(Filter *filter, const AbiField *field, const JsonbValue *value)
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
	qsort(topics.values, count, ABI_WORD, compare_words);
	filter->topics[field->topic] = topics;
}

/*
 * Raises an error for whatever a user can get wrong. With NIL, any contract's logs match.
 */
Filter
filter_compile(const AbiEvent *event, List *addresses, Jsonb *matching)
{
	Filter filter = {event->topic_count, addresses ? parse_addresses(addresses) : NULL};
	JsonbIterator *members;
	JsonbIteratorToken token;
	JsonbValue value;
	const AbiField *field = NULL;

	filter.topics[0] = (Topics){palloc(ABI_WORD), 1};
	memcpy(filter.topics[0].values, event->signature_hash, ABI_WORD);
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

/* A log with another number of topics is another event that shares the signature. */
bool
filter_matches_topics(const Filter *filter, const uint8 (*topics)[ABI_WORD], int count)
{
	if (count != filter->topic_count)
		return false;
	for (int i = 0; i < count; i++)
		if (filter->topics[i].count > 0 &&
			bsearch(topics[i], filter->topics[i].values, filter->topics[i].count, ABI_WORD,
					compare_words) == NULL)
			return false;
	return true;
}

void
append_hex_string(StringInfo json, const uint8 *bytes, size_t count)
{
	appendStringInfoString(json, "\"0x");
	enlargeStringInfo(json, (int) (2 * count));
	json->len += (int) hex_encode((const char *) bytes, count, json->data + json->len);
	appendStringInfoChar(json, '"');
}

/* A list that is too long for a node is left out, since every log is checked here too. */
static void
append_topics(StringInfo json, const Filter *filter)
{
	int count = ABI_MAX_TOPICS;

	while (filter->topics[count - 1].count == 0)
		count--;
	appendStringInfoString(json, "\"topics\":[");
	for (int i = 0; i < count; i++)
	{
		const Topics *topics = &filter->topics[i];

		if (i > 0)
			appendStringInfoChar(json, ',');
		if (topics->count == 0 || topics->count > MOST_IN_A_CALL)
			appendStringInfoString(json, "null");
		else if (topics->count == 1)
			append_hex_string(json, topics->values[0], ABI_WORD);
		else
		{
			for (int j = 0; j < topics->count; j++)
			{
				appendStringInfoChar(json, j == 0 ? '[' : ',');
				append_hex_string(json, topics->values[j], ABI_WORD);
			}
			appendStringInfoChar(json, ']');
		}
	}
	appendStringInfoChar(json, ']');
}

/*
 * The members of eth_getLogs' filter other than its blocks, once for each call that it
 * takes to name the addresses from this place on. With ANY_ADDRESS, none is named.
 */
List *
filter_as_json(const Filter *filter, int first_address)
{
	int count = first_address == ANY_ADDRESS ? 0 : list_length(filter->addresses->in_order);
	int next = Max(first_address, 0);
	List *filters = NIL;

	while (next < count || (first_address == ANY_ADDRESS && filters == NIL))
	{
		StringInfoData json;

		initStringInfo(&json);
		append_topics(&json, filter);
		for (int named = 0; named < MOST_IN_A_CALL && next < count; named++)
		{
			const Address *address = list_nth(filter->addresses->in_order, next++);

			appendStringInfoString(&json, named == 0 ? ",\"address\":[" : ",");
			append_hex_string(&json, address->bytes, ABI_ADDRESS_BYTES);
		}
		if (first_address != ANY_ADDRESS)
			appendStringInfoChar(&json, ']');
		filters = lappend(filters, json.data);
	}
	return filters;
}
