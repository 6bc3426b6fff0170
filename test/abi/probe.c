/*
 * probe.c
 *	  A way into src/abi from SQL, for these tests alone.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "abi/abi.h"
#include "abi/keccak.h"
#include "base/compat.h"

PG_MODULE_MAGIC;

SQL_FUNCTION(probe_keccak);
SQL_FUNCTION(probe_parse);
SQL_FUNCTION(probe_decode);
SQL_FUNCTION(probe_topic);

static AbiEvent *
event_arg(FunctionCallInfo fcinfo)
{
	return abi_parse_event(text_to_cstring(PG_GETARG_TEXT_PP(0)));
}

/* AddressSanitizer sees an overrun of malloc's memory, but not of palloc's. */
static void *
exact_copy(const bytea *bytes)
{
	void *copy = malloc(Max(VARSIZE_ANY_EXHDR(bytes), 1));

	if (copy == NULL)
		elog(ERROR, "out of memory");
	return memcpy(copy, VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes));
}

static void
append_value(StringInfo out, Datum value, Oid type)
{
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(type, &output, &is_varlena);
	appendStringInfo(out, "[\"%s\", ", format_type_be(type));
	escape_json(out, OidOutputFunctionCall(output, value));
	appendStringInfoChar(out, ']');
}

Datum
probe_keccak(PG_FUNCTION_ARGS)
{
	bytea *input = PG_GETARG_BYTEA_PP(0);
	uint8 hash[KECCAK256_BYTES];

	keccak256(VARDATA_ANY(input), VARSIZE_ANY_EXHDR(input), hash);
	return abi_bytes_datum(hash, sizeof(hash), false);
}

/* JSON: the declaration, the signature's hash and the number of topics. */
Datum
probe_parse(PG_FUNCTION_ARGS)
{
	AbiEvent *event = event_arg(fcinfo);
	Datum hash = abi_bytes_datum(event->signature_hash, ABI_WORD, false);

	PG_RETURN_TEXT_P(
		cstring_to_text(psprintf("[\"%s\", \"%s\", %d]", abi_event_declaration(event),
								 TextDatumGetCString(hash), event->topic_count)));
}

/*
 * JSON: for each argument null, or its column's type and its value as text. Then whether
 * the log has no flaw.
 */
Datum
probe_decode(PG_FUNCTION_ARGS)
{
	AbiEvent *event = event_arg(fcinfo);
	bytea *topics = PG_GETARG_BYTEA_PP(1);
	bytea *data = PG_GETARG_BYTEA_PP(2);
	bool binary_hashes = PG_GETARG_BOOL(3);
	int count = list_length(event->fields);
	Datum *values = palloc(count * sizeof(Datum));
	bool *isnull = palloc(count * sizeof(bool));
	void *topics_copy;
	void *data_copy;
	StringInfoData out;
	bool whole;

	if (VARSIZE_ANY_EXHDR(topics) != event->topic_count * ABI_WORD)
		elog(ERROR, "wrong number of topics");
	topics_copy = exact_copy(topics);
	data_copy = exact_copy(data);
	whole = abi_decode_log(event, topics_copy, data_copy, VARSIZE_ANY_EXHDR(data),
						   binary_hashes, values, isnull);
	free(topics_copy);
	free(data_copy);
	if (whole && memchr(isnull, true, count) != NULL)
		elog(ERROR, "the result disagrees with the NULLs");

	initStringInfo(&out);
	appendStringInfoChar(&out, '[');
	for (int i = 0; i < count; i++)
	{
		if (isnull[i])
			appendStringInfoString(&out, "null");
		else
			append_value(&out, values[i],
						 abi_column_type(list_nth(event->fields, i), binary_hashes));
		appendStringInfoChar(&out, ',');
	}
	appendStringInfoString(&out, whole ? "true]" : "false]");
	PG_RETURN_TEXT_P(cstring_to_text(out.data));
}

/* The topic for the event's first argument. */
Datum
probe_topic(PG_FUNCTION_ARGS)
{
	AbiEvent *event = event_arg(fcinfo);
	Jsonb *json = PG_GETARG_JSONB_P(1);
	JsonbValue value;
	uint8 topic[ABI_WORD];

	if (!JsonbExtractScalar(&json->root, &value))
		JsonbToJsonbValue(json, &value);
	abi_encode_topic(linitial(event->fields), &value, topic);
	return abi_bytes_datum(topic, ABI_WORD, false);
}
