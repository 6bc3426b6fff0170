/*
 * listing.c
 *	  The events in a list of declarations, or in Solidity.
 *
 * Whatever else is there is passed over: functions, errors, and the bodies of both.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "abi/listing.h"
#include "abi/scanner.h"

#define MOST_NAMED 50

/* These come before a parenthesis, and name no event. */
static const char *const keywords[] = {"constructor", "fallback", "function", "mapping",
									   "override",	  "receive",  "returns",  "tuple"};

/* These come before the name of something else. */
static const char *const other_kinds[] = {"emit", "error",	  "function",
										  "is",	  "modifier", "struct"};

static bool
is_among(const AbiScanner *scanner, const char *const *words, int count)
{
	for (int i = 0; i < count; i++)
		if (abi_token_is(scanner, words[i]))
			return true;
	return false;
}

/* From an opening parenthesis. Returns where its closing one ends. */
static const char *
pass_parentheses(AbiScanner *scanner)
{
	const char *end;
	int open = 0;

	do
	{
		open += abi_token_is(scanner, "(") - abi_token_is(scanner, ")");
		end = scanner->token + scanner->length;
		abi_advance(scanner);
	} while (open > 0 && scanner->length > 0);
	return end;
}

static AbiListed *
take_event(const AbiScanner *name, AbiScanner *scanner)
{
	AbiListed *listed = palloc(sizeof(AbiListed));
	const char *end = pass_parentheses(scanner);

	listed->name = pnstrdup(name->token, name->length);
	listed->declaration = psprintf("%s%s", pnstrdup(name->token, end - name->token),
								   abi_accept(scanner, "anonymous") ? " anonymous" : "");
	return listed;
}

/* Of AbiListed. Outside braces, a declaration needs no "event" before it. */
List *
abi_events_in_solidity(const char *text)
{
	AbiScanner scanner = abi_scan(text);
	AbiScanner before = {text, text};
	List *events = NIL;
	int braces = 0;

	while (scanner.length > 0)
	{
		AbiScanner token = scanner;

		if (abi_token_is(&token, "("))
			(void) pass_parentheses(&scanner);
		else
			abi_advance(&scanner);
		braces += abi_token_is(&token, "{") - abi_token_is(&token, "}");
		if (abi_token_is_name(&token) && abi_token_is(&scanner, "(") &&
			(abi_token_is(&before, "event") ||
			 (braces == 0 && !is_among(&token, keywords, lengthof(keywords)) &&
			  !is_among(&before, other_kinds, lengthof(other_kinds)))))
			events = lappend(events, take_event(&token, &scanner));
		before = token;
	}
	return events;
}

/* For a message. */
char *
abi_event_names(List *listed)
{
	StringInfoData names;

	initStringInfo(&names);
	for (int i = 0; i < Min(list_length(listed), MOST_NAMED); i++)
		appendStringInfo(&names, "%s%s", i > 0 ? ", " : "",
						 ((AbiListed *) list_nth(listed, i))->name);
	return psprintf("%s%s", names.data,
					list_length(listed) > MOST_NAMED ? " and others" : "");
}
