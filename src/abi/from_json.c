/*
 * from_json.c
 *	  Turn the events of an ABI's JSON into their declarations.
 *
 * Types and limits are then the business of one parser. Here we see only that no
 * string can be read as more, or other, than the name or the type that it is.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "abi/from_json.h"
#include "abi/listing.h"
#include "abi/scanner.h"
#include "abi/type.h"
#include "base/compat.h"

#define EXAMPLE \
	"{\"name\": \"Paused\", \"inputs\": [{\"name\": \"by\", \"type\": \"address\"}]}"
#define SHAPE_HINT "Copy the event from the contract's ABI, such as " EXAMPLE "."

static void append_fields(StringInfo out, JsonbContainer *owner, const char *path,
						  const char *key, int depth);
static void refuse_member(const char *path, const char *key, const char *problem)
	__attribute__((noreturn));

static void
refuse_member(const char *path, const char *key, const char *problem)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid event JSON: %s%s %s", path, key, problem),
					errhint("%s", SHAPE_HINT)));
}

/* jsonb's own errors give no position, so the syntax is checked first. */
static void
check_syntax(char *text)
{
	int length = (int) strlen(text);
	JsonLexContext *lexer = make_json_lexer(text, length, GetDatabaseEncoding());

	if (pg_parse_json(lexer, &nullSemAction) != JSON_SUCCESS)
		ereport(ERROR,
				(errcode(ERRCODE_SYNTAX_ERROR), errmsg("invalid event JSON: bad syntax"),
				 abi_errdetail_place(text, lexer->token_start ? lexer->token_start
															  : text + length),
				 errhint("%s", SHAPE_HINT)));
}

static JsonbValue *
as_value(Jsonb *json)
{
	JsonbValue *value = palloc(sizeof(JsonbValue));

	*value = (JsonbValue){.type = jbvBinary,
						  .val.binary = {(int) VARSIZE(json) - VARHDRSZ, &json->root}};
	return value;
}

static JsonbValue *
parse_json(char *text)
{
	MemoryContext caller = CurrentMemoryContext;
	Jsonb *volatile json = NULL;

	PG_TRY();
	{
		check_syntax(text);
		json = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(text)));
	}
	PG_CATCH();
	{
		ErrorData *error;

		/* Sound JSON may still be too deep, or have an escape that jsonb cannot hold. */
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION &&
			geterrcode() != ERRCODE_STATEMENT_TOO_COMPLEX &&
			geterrcode() != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		error->sqlerrcode = ERRCODE_INVALID_PARAMETER_VALUE;
		error->message = psprintf("invalid event JSON: %s", error->message);
		error->hint = SHAPE_HINT;
		ReThrowError(error);
	}
	PG_END_TRY();
	return JB_ROOT_IS_SCALAR(json) ? getIthJsonbValueFromContainer(&json->root, 0)
								   : as_value(json);
}

/* "kind" is JB_FOBJECT or JB_FARRAY. Returns NULL for any other value, or none. */
static JsonbContainer *
as_container(const JsonbValue *value, uint32 kind)
{
	if (value == NULL || value->type != jbvBinary ||
		!(value->val.binary.data->header & kind))
		return NULL;
	return value->val.binary.data;
}

/* NULL if it is absent or null. */
static JsonbValue *
member(JsonbContainer *object, const char *key)
{
	JsonbValue *value = getKeyJsonValueFromContainer(object, key, (int) strlen(key), NULL);

	return value == NULL || value->type == jbvNull ? NULL : value;
}

/* Empty if it is absent. */
static char *
string_member(JsonbContainer *object, const char *path, const char *key)
{
	JsonbValue *value = member(object, key);

	if (value == NULL)
		return "";
	if (value->type != jbvString)
		refuse_member(path, key, "is not a string");
	return pnstrdup(value->val.string.val, value->val.string.len);
}

static bool
flag_member(JsonbContainer *object, const char *path, const char *key)
{
	JsonbValue *value = member(object, key);

	if (value != NULL && value->type != jbvBool)
		refuse_member(path, key, "is neither true nor false");
	return value != NULL && value->val.boolean;
}

static char *
is_no(const char *value, const char *what)
{
	return psprintf("is \"%s\", which is no %s", abi_excerpt(value, strlen(value)), what);
}

static char *
name_member(JsonbContainer *object, const char *path)
{
	char *name = string_member(object, path, "name");

	if (name[strspn(name, ABI_WORD_CHARACTERS)] != '\0' || strspn(name, ABI_DIGITS) > 0 ||
		strcmp(name, "indexed") == 0 || strcmp(name, "payable") == 0)
		refuse_member(path, "name", is_no(name, "name in Solidity"));
	return name;
}

static void
append_field(StringInfo out, JsonbContainer *field, const char *path, int depth)
{
	char *type = string_member(field, path, "type");
	char *name = name_member(field, path);
	const char *brackets = type + strspn(type, ABI_WORD_CHARACTERS ".");

	if (*type == '\0')
		refuse_member(path, "type", "is missing");
	if (brackets == type || brackets[strspn(brackets, "[]" ABI_DIGITS)] != '\0')
		refuse_member(path, "type", is_no(type, "type"));

	if (strncmp(type, "tuple", 5) == 0 && brackets == type + 5)
	{
		append_fields(out, field, path, "components", depth + 1);
		appendStringInfoString(out, brackets);
	}
	else
		appendStringInfoString(out, type);

	if (depth == 0 && flag_member(field, path, "indexed"))
		appendStringInfoString(out, " indexed");
	if (*name != '\0')
		appendStringInfo(out, " %s", name);
}

/* "path" leads to the owner, for messages: it is empty, or ends in a dot. */
static void
append_fields(StringInfo out, JsonbContainer *owner, const char *path, const char *key,
			  int depth)
{
	JsonbContainer *fields = as_container(member(owner, key), JB_FARRAY);

	if (fields == NULL)
		refuse_member(path, key, "is missing, or is not an array");
	if (depth > ABI_MAX_DEPTH)
		refuse_member(path, key, psprintf("is more than %d levels deep", ABI_MAX_DEPTH));

	appendStringInfoChar(out, '(');
	for (uint32 i = 0; i < JsonContainerSize(fields); i++)
	{
		JsonbContainer *field =
			as_container(getIthJsonbValueFromContainer(fields, i), JB_FOBJECT);

		if (field == NULL)
			refuse_member(path, psprintf("%s[%u]", key, i), "is not an object");
		if (i > 0)
			appendStringInfoString(out, ", ");
		append_field(out, field, psprintf("%s%s[%u].", path, key, i), depth);
	}
	appendStringInfoChar(out, ')');
}

static AbiListed *
listed_event(JsonbContainer *event, const char *path)
{
	AbiListed *listed = palloc(sizeof(AbiListed));
	StringInfoData out;

	listed->name = name_member(event, path);
	if (*listed->name == '\0')
		refuse_member(path, "name", "is missing");
	initStringInfo(&out);
	appendStringInfoString(&out, listed->name);
	append_fields(&out, event, path, "inputs", 0);
	if (flag_member(event, path, "anonymous"))
		appendStringInfoString(&out, " anonymous");
	listed->declaration = out.data;
	return listed;
}

static List *events_in(const JsonbValue *value, const char *path);

/* NOLINTBEGIN(misc-no-recursion) */

/* Etherscan has the ABI in a string, and ethers a string for each declaration. */
static List *
events_in_string(const JsonbValue *string, const char *path)
{
	char *text = abi_plain_spaces(pnstrdup(string->val.string.val, string->val.string.len));

	return abi_is_json(text) ? events_in(parse_json(text), path)
							 : abi_events_in_solidity(text);
}

/* A compiler's output may have many contracts, and nothing says which is meant. */
static List *
events_of_one_contract(JsonbContainer *contracts, const char *path)
{
	JsonbIterator *members = JsonbIteratorInit(contracts);
	JsonbIteratorToken token;
	JsonbValue value;
	const char *name = "";
	const char *chosen = NULL;
	List *events = NIL;

	while ((token = JsonbIteratorNext(&members, &value, true)) != WJB_DONE)
	{
		JsonbContainer *contract =
			token == WJB_VALUE ? as_container(&value, JB_FOBJECT) : NULL;
		List *own = NIL;

		if (token == WJB_KEY)
			name = abi_excerpt(value.val.string.val, value.val.string.len);
		else if (contract != NULL)
			own = member(contract, "abi")
					  ? events_in(&value, psprintf("%s%s.", path, name))
					  : events_of_one_contract(contract, psprintf("%s%s.", path, name));
		if (own != NIL && chosen != NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the JSON has the events of several contracts, such as %s and %s",
						chosen, name),
				 errhint("Pass the \"abi\" of one.")));
		chosen = own ? name : chosen;
		events = own ? own : events;
	}
	return events;
}

/* Where compilers, frameworks and explorers put an ABI. */
static const char *const wrappers[] = {"abi", "ABI", "output", "result", "metadata"};

static List *
events_in(const JsonbValue *value, const char *path)
{
	JsonbContainer *array = as_container(value, JB_FARRAY);
	JsonbContainer *object = as_container(value, JB_FOBJECT);
	List *events = NIL;

	check_stack_depth();
	if (value->type == jbvString)
		return events_in_string(value, path);
	for (uint32 i = 0; array != NULL && i < JsonContainerSize(array); i++)
		events = list_concat(events, events_in(getIthJsonbValueFromContainer(array, i),
											   psprintf("%s[%u].", path, i)));
	if (object == NULL)
		return events;
	if (strcmp(string_member(object, path, "type"), "event") == 0)
		return list_make1(listed_event(object, path));
	for (int i = 0; i < lengthof(wrappers); i++)
		if (member(object, wrappers[i]) != NULL)
			return events_in(member(object, wrappers[i]), path);
	object = as_container(member(object, "contracts"), JB_FOBJECT);
	return object ? events_of_one_contract(object, "") : NIL;
}

/* NOLINTEND(misc-no-recursion) */

bool
abi_is_json(const char *text)
{
	text += strspn(text, " \t\r\n");
	return *text == '{' || *text == '[' || *text == '"';
}

/* Of AbiListed. */
List *
abi_events_in_json(char *text)
{
	JsonbValue *json = parse_json(text);
	JsonbContainer *object = as_container(json, JB_FOBJECT);
	JsonbValue *result = object ? member(object, "result") : NULL;
	List *events = events_in(json, "");
	char *type;

	if (events != NIL || object == NULL)
		return events;
	if (result != NULL && result->type == jbvString && *result->val.string.val != '[')
		refuse_member("", "result", is_no(string_member(object, "", "result"), "ABI"));
	for (int i = 0; i < lengthof(wrappers); i++)
		if (member(object, wrappers[i]) != NULL || member(object, "contracts") != NULL)
			return NIL;

	/* An event by itself need not say that it is one. */
	type = string_member(object, "", "type");
	if (*type != '\0')
		refuse_member("", "type", is_no(type, "event"));
	return list_make1(listed_event(object, ""));
}

/* Of its one event. */
char *
abi_declaration_from_json(char *text)
{
	List *events = abi_events_in_json(text);

	if (events == NIL)
		refuse_member("", "the ABI", "has no entry of type \"event\"");
	if (list_length(events) > 1)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("invalid event JSON: the ABI has %d events", list_length(events)),
				 errdetail("They are %s.", abi_event_names(events)),
				 errhint("Pass only the entry of the event to load, or call "
						 "reorg_load_contract().")));
	return ((AbiListed *) linitial(events))->declaration;
}
