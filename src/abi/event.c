/*
 * event.c
 *	  An event from either of its notations, and back to text.
 */
#include "postgres.h"

#include "abi/declaration.h"
#include "abi/from_json.h"
#include "abi/keccak.h"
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

/*
 * Parse a Solidity declaration, or an event's JSON from an ABI. The event, and
 * some litter, are left in the current memory context.
 */
AbiEvent *
abi_parse_event(const char *text)
{
	char *plain;
	char *signature;
	AbiScanner start;
	AbiEvent *event;

	if (strlen(text) > ABI_MAX_TEXT_BYTES)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the event's text has %zu bytes, and at most %d are allowed",
							   strlen(text), ABI_MAX_TEXT_BYTES),
						errhint("Pass only the event, without the rest of the contract.")));

	plain = abi_plain_spaces(text);
	start = abi_scan(plain);
	if (abi_token_is(&start, "{") || abi_token_is(&start, "["))
		event = parse_json_event(plain);
	else
		event = abi_parse_declaration(plain);

	signature = spell_event(event, false);
	keccak256(signature, strlen(signature), event->signature_hash);
	return event;
}

/* One line of ASCII, which parses back to the same event. */
char *
abi_event_declaration(const AbiEvent *event)
{
	return spell_event(event, true);
}
