/*
 * from_json.c
 *	  Turn an event's JSON, from a contract's ABI, into its declaration.
 *
 * Types and limits are then the business of one parser. Here we see only that no
 * string can be read as more, or other, than the name or the type that it is.
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "utils/fmgrprotos.h"

#include "abi/from_json.h"
#include "abi/scanner.h"
#include "abi/type.h"
#include "base/compat.h"

#define MAX_LISTED_EVENTS 50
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

static JsonbContainer *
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
	return &json->root;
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

/* The one event among an ABI's entries. Sets the path to it. */
static JsonbContainer *
only_event(JsonbContainer *entries, const char **path)
{
	JsonbContainer *event = NULL;
	StringInfoData names;
	int count = 0;

	initStringInfo(&names);
	for (uint32 i = 0; i < JsonContainerSize(entries); i++)
	{
		JsonbContainer *entry =
			as_container(getIthJsonbValueFromContainer(entries, i), JB_FOBJECT);
		char *entry_path = psprintf("[%u].", i);

		if (entry == NULL || strcmp(string_member(entry, entry_path, "type"), "event") != 0)
			continue;
		event = entry;
		*path = entry_path;
		if (++count <= MAX_LISTED_EVENTS)
			appendStringInfo(&names, "%s%s", count > 1 ? ", " : "",
							 name_member(entry, *path));
	}

	if (event == NULL)
		refuse_member("", "the ABI", "has no entry of type \"event\"");
	if (count > 1)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid event JSON: the ABI has %d events", count),
						errdetail("They are %s%s.", names.data,
								  count > MAX_LISTED_EVENTS ? " and others" : ""),
						errhint("Pass only the entry of the event to load.")));
	return event;
}

/* The text starts as an object or an array does. */
char *
abi_declaration_from_json(char *text)
{
	JsonbContainer *event = parse_json(text);
	const char *path = "";
	StringInfoData out;
	char *type;

	/* A compiler's artifact has the ABI inside it. */
	if (JsonContainerIsObject(event) && as_container(member(event, "abi"), JB_FARRAY))
		event = member(event, "abi")->val.binary.data;
	if (JsonContainerIsArray(event))
		event = only_event(event, &path);

	type = string_member(event, path, "type");
	if (*type != '\0' && strcmp(type, "event") != 0)
		refuse_member(path, "type", is_no(type, "event"));

	initStringInfo(&out);
	appendStringInfoString(&out, name_member(event, path));
	if (out.len == 0)
		refuse_member(path, "name", "is missing");
	append_fields(&out, event, path, "inputs", 0);
	if (flag_member(event, path, "anonymous"))
		appendStringInfoString(&out, " anonymous");
	return out.data;
}
