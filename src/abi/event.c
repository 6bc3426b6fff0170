/*
 * event.c
 *	  An event from either of its notations, and back to text.
 */
#include "postgres.h"

#include "abi/declaration.h"
#include "abi/from_json.h"
#include "abi/keccak.h"
#include "abi/listing.h"
#include "abi/scanner.h"
#include "abi/type.h"

static char *
spell_event(const AbiEvent *event, bool with_names)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfoString(&out, event->name);
	abi_spell_fields(&out, event->fields, with_names);
	return out.data;
}

/* The error points into a text that the user did not write. */
static void
json_error_context(void *declaration)
{
	errcontext("the event's JSON, read as the declaration %s",
			   abi_excerpt(declaration, strlen(declaration)));
}

static AbiEvent *
parse_json_event(char *text)
{
	char *declaration = abi_declaration_from_json(text);
	ErrorContextCallback context = {.previous = error_context_stack,
									.callback = json_error_context,
									.arg = declaration};
	AbiEvent *event;

	error_context_stack = &context;
	event = abi_parse_declaration(declaration);
	error_context_stack = context.previous;
	return event;
}

static void
check_size(const char *text, size_t most_bytes)
{
	if (strlen(text) > most_bytes)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the text has %zu bytes, and at most %zu are allowed", strlen(text),
						most_bytes),
				 errhint("Pass only the events, without the rest of the contract.")));
}

/* Of AbiListed, from a contract's ABI in any of the forms in which people have it. */
List *
abi_list_events(const char *text)
{
	char *plain;
	List *events;

	check_size(text, ABI_MAX_CONTRACT_BYTES);
	plain = abi_plain_spaces(text);
	if (abi_is_json(plain))
		return abi_events_in_json(plain);
	events = abi_events_in_solidity(plain);
	if (events == NIL && strstr(plain, "\"inputs\"") != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
						errmsg("the ABI has other text before its JSON"),
						abi_errdetail_place(plain, plain),
						errhint("Pass the JSON alone, from its first bracket.")));
	return events;
}

/*
 * Parse a Solidity declaration, or an event's JSON from an ABI. The event, and
 * some litter, are left in the current memory context.
 */
AbiEvent *
abi_parse_event(const char *text)
{
	char *plain = abi_plain_spaces(text);
	bool is_json = abi_is_json(plain);
	char *signature;
	AbiEvent *event;

	check_size(text, is_json ? ABI_MAX_CONTRACT_BYTES : ABI_MAX_TEXT_BYTES);
	event = is_json ? parse_json_event(plain) : abi_parse_declaration(plain);

	signature = spell_event(event, false);
	keccak256(signature, strlen(signature), event->signature_hash);
	return event;
}

/* One line of ASCII, which parses back to the same event. */
char *
abi_event_declaration(const AbiEvent *event)
{
	return psprintf("%s%s", spell_event(event, true),
					event->is_anonymous ? " anonymous" : "");
}

/* What its hash is of. */
char *
abi_event_signature(const AbiEvent *event)
{
	return spell_event(event, false);
}

AbiFunction *
abi_parse_function(const char *text)
{
	AbiFunction *function;
	char *signature;

	check_size(text, ABI_MAX_TEXT_BYTES);
	function = abi_parse_function_declaration(abi_plain_spaces(text));
	signature = abi_event_signature(function->call);
	keccak256(signature, strlen(signature), function->call->signature_hash);
	return function;
}
