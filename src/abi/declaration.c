/*
 * declaration.c
 *	  Parse the declaration of an event or a function in Solidity.
 *
 *	  event:   ["event"] name fields ["anonymous"] [";"]
 *	  function: ["function"] name fields {modifier} "returns" fields [";"]
 *	  fields:  "(" [field {"," field}] ")"
 *	  field:   type ["indexed"] [name]
 *	  type:    (elementary | ["tuple"] fields) {"[" [length] "]"}
 *
 * A declaration that is nearly right has another hash, and would match no log
 * without a word of complaint. So nothing is guessed.
 */
#include "postgres.h"

#include "abi/declaration.h"
#include "abi/scanner.h"
#include "abi/type.h"

#define EXAMPLE "Transfer(address indexed from, address indexed to, uint256 value)"
#define SYNTAX_HINT "Write the event as in Solidity, such as " EXAMPLE "."
#define FUNCTION_HINT \
	"Write it as in Solidity, such as balanceOf(address to) returns (uint256 balance)."
#define OWN_TYPE_HINT \
	"Write address for a contract or an interface, uint8 for an enum, the fields in " \
	"parentheses for a struct, as in (address to, uint256 value), and the underlying " \
	"type for a value type. Or pass the event's JSON from the contract's ABI."

static AbiType *parse_fields(AbiScanner *scanner, int depth);

static void
expect(AbiScanner *scanner, const char *token, const char *hint)
{
	if (!abi_accept(scanner, token))
		abi_refuse(scanner, ERRCODE_SYNTAX_ERROR, psprintf("expected \"%s\"", token), hint);
}

static void
check_limit(const AbiScanner *place, int64 value, int limit, const char *what)
{
	if (value > limit)
		abi_refuse(place, ERRCODE_INVALID_PARAMETER_VALUE,
				   psprintf("more than %d %s", limit, what),
				   "Compare the declaration with the contract's source or its ABI.");
}

static void
check_depth(const AbiScanner *place, int depth)
{
	check_limit(place, depth, ABI_MAX_DEPTH, "levels of arrays and tuples");
}

static void
check_heads(const AbiScanner *place, const AbiType *type)
{
	const int64 megabyte = 1024 * 1024;

	check_limit(place, (type->heads_size + megabyte - 1) / megabyte, ABI_MAX_HEADS_MB,
				"MB of data in every log");
}

static char *
parse_name(AbiScanner *scanner)
{
	char *name = pnstrdup(scanner->token, scanner->length);

	check_limit(scanner, scanner->length, ABI_MAX_NAME_BYTES, "characters in a name");
	abi_advance(scanner);
	return name;
}

static void
skip_parentheses(AbiScanner *scanner)
{
	int open = 1;

	expect(scanner, "(", SYNTAX_HINT);
	while (open > 0)
	{
		if (scanner->length == 0)
			expect(scanner, ")", SYNTAX_HINT);
		open += abi_token_is(scanner, "(") - abi_token_is(scanner, ")");
		abi_advance(scanner);
	}
}

/* The ABI has one type for all functions, whatever they take and return. */
static void
skip_function_signature(AbiScanner *scanner)
{
	skip_parentheses(scanner);
	while (abi_accept(scanner, "external") || abi_accept(scanner, "payable") ||
		   abi_accept(scanner, "view") || abi_accept(scanner, "pure"))
		;
	if (abi_accept(scanner, "returns"))
		skip_parentheses(scanner);
}

static AbiType *
parse_elementary(AbiScanner *scanner)
{
	const char *hint;
	const char *name;
	AbiType *type;

	if (!abi_token_is_name(scanner) || abi_token_is(scanner, "indexed"))
		abi_refuse(scanner, ERRCODE_SYNTAX_ERROR, "expected a type", SYNTAX_HINT);

	/* The dot is for the message: no type of the ABI's is called Pool.Key. */
	name = abi_excerpt(scanner->token, strspn(scanner->token, ABI_WORD_CHARACTERS "."));
	type = abi_elementary_type(name, &hint);
	if (type == NULL)
		abi_refuse(scanner, ERRCODE_INVALID_PARAMETER_VALUE,
				   psprintf("unknown type \"%s\"", name), hint ? hint : OWN_TYPE_HINT);
	abi_advance(scanner);

	if (type->kind == ABI_ADDRESS)
		(void) abi_accept(scanner, "payable");
	else if (type->kind == ABI_FUNCTION && abi_token_is(scanner, "("))
		skip_function_signature(scanner);
	return type;
}

static int
parse_array_length(AbiScanner *scanner)
{
	long length;

	if (abi_token_is(scanner, "]"))
		return ABI_ANY_LENGTH;
	if (scanner->length == 0 || strspn(scanner->token, ABI_DIGITS) != scanner->length)
		abi_refuse(scanner, ERRCODE_SYNTAX_ERROR, "expected an array's length or \"]\"",
				   "Write the length in decimal digits, and a constant as its value.");
	length = strtol(scanner->token, NULL, 10);
	check_limit(scanner, length, ABI_MAX_ARRAY_LENGTH, "elements in a fixed array");
	abi_advance(scanner);
	return (int) length;
}

/* "depth" is the number of tuples around it. */
static AbiType *
parse_type(AbiScanner *scanner, int depth)
{
	AbiType *type;

	if (abi_accept(scanner, "tuple") || abi_token_is(scanner, "("))
		type = parse_fields(scanner, depth + 1);
	else
		type = parse_elementary(scanner);

	while (abi_token_is(scanner, "["))
	{
		AbiScanner bracket = *scanner;

		abi_advance(scanner);
		type = abi_array_type(type, parse_array_length(scanner));
		expect(scanner, "]", "Write an array as uint256[] or uint256[3].");
		check_depth(&bracket, depth + type->depth);
		check_heads(&bracket, type);
	}
	return type;
}

static bool
ends_anonymous(AbiScanner rest)
{
	while (rest.length > 0)
		if (!abi_accept(&rest, ")"))
			abi_advance(&rest);
		else if (abi_accept(&rest, "anonymous") &&
				 (rest.length == 0 || abi_token_is(&rest, ";")))
			return true;
	return false;
}

static AbiField *
parse_field(AbiScanner *scanner, int depth, int *topics)
{
	AbiField *field = palloc0(sizeof(AbiField));

	field->type = parse_type(scanner, depth);
	if (scanner->is_function)
		(void) (abi_accept(scanner, "memory") || abi_accept(scanner, "calldata"));
	else if (abi_token_is(scanner, "indexed"))
	{
		if (depth > 0)
			abi_refuse(scanner, ERRCODE_SYNTAX_ERROR, "a tuple's field cannot be indexed",
					   "Only a whole argument can be, as in (uint256, bool) indexed key.");
		if (*topics == ABI_MAX_TOPICS - !ends_anonymous(*scanner))
			abi_refuse(scanner, ERRCODE_FEATURE_NOT_SUPPORTED,
					   psprintf("more than %d indexed arguments", *topics),
					   "An event can have 3, and an anonymous one 4. Compare the "
					   "declaration with the contract's source or its ABI.");
		field->indexed = true;
		(*topics)++;
		abi_advance(scanner);
	}
	if (abi_token_is_name(scanner) && !abi_token_is(scanner, "indexed") &&
		!abi_token_is(scanner, "payable"))
		field->name = parse_name(scanner);
	return field;
}

/* What went wrong, if a field is followed by neither a comma nor a parenthesis? */
static const char *
hint_after_field(const AbiScanner *scanner, const AbiField *field)
{
	const char *name = field->name ? field->name : "";

	if (IS_HIGHBIT_SET(*scanner->token))
		return "Outside comments, a declaration has only ASCII characters.";
	if (abi_token_is(scanner, "indexed"))
		return "Write indexed once, between the type and the name.";
	if (strcmp(name, "memory") == 0 || strcmp(name, "calldata") == 0 ||
		strcmp(name, "storage") == 0)
		return psprintf("Leave out \"%s\": an event's argument has no data location.",
						name);
	return "Put a comma between arguments, and a parenthesis after the last.";
}

/* At depth 0 these are the event's arguments. */
static AbiType *
parse_fields(AbiScanner *scanner, int depth)
{
	AbiScanner start = *scanner;
	List *fields = NIL;
	int field_count = 0;
	int topics = 0;
	AbiType *tuple;

	check_depth(scanner, depth);
	expect(scanner, "(",
		   depth == 0 ? SYNTAX_HINT
					  : "Give a tuple's fields, as in tuple(address to, uint256 value).");
	while (!abi_accept(scanner, ")"))
	{
		AbiScanner place;
		AbiField *field;

		if (fields != NIL && !abi_accept(scanner, ","))
			abi_refuse(scanner, ERRCODE_SYNTAX_ERROR, "expected \",\" or \")\"",
					   hint_after_field(scanner, llast(fields)));
		place = *scanner;
		field = parse_field(scanner, depth, &topics);
		fields = lappend(fields, field);
		field_count += field->type->field_count + 1;
		check_limit(&place, field_count, ABI_MAX_FIELDS, "arguments and tuple fields");
	}
	tuple = abi_tuple_type(fields);
	check_heads(&start, tuple);
	return tuple;
}

static char *
parse_event_name(AbiScanner *scanner)
{
	(void) abi_accept(scanner, "event");
	if (!abi_token_is_name(scanner) || abi_token_is(scanner, "event"))
		abi_refuse(scanner, ERRCODE_SYNTAX_ERROR, "expected the event's name", SYNTAX_HINT);
	if (abi_token_is(scanner, "function") || abi_token_is(scanner, "emit"))
		abi_refuse(
			scanner, ERRCODE_SYNTAX_ERROR, "this does not declare an event",
			"Look for the line that starts with \"event\" in the contract's source.");
	return parse_name(scanner);
}

/* Fills in all but the signature's hash. */
AbiEvent *
abi_parse_declaration(const char *text)
{
	AbiScanner scanner = abi_scan(text);
	AbiEvent *event = palloc0(sizeof(AbiEvent));
	AbiType *arguments;
	ListCell *cell;

	event->name = parse_event_name(&scanner);
	arguments = parse_fields(&scanner, 0);
	event->is_anonymous = abi_accept(&scanner, "anonymous");
	(void) abi_accept(&scanner, ";");
	if (scanner.length > 0)
		abi_refuse(&scanner, ERRCODE_SYNTAX_ERROR, "text follows the event",
				   "Give one event, and nothing after it but a semicolon.");

	event->fields = arguments->fields;
	event->heads_size = arguments->heads_size;
	event->topic_count = !event->is_anonymous;
	foreach (cell, event->fields)
		if (((AbiField *) lfirst(cell))->indexed)
			((AbiField *) lfirst(cell))->topic = event->topic_count++;
	return event;
}

static AbiEvent *
parse_values(AbiScanner *scanner, char *name)
{
	AbiEvent *values = palloc(sizeof(AbiEvent));
	AbiType *tuple = parse_fields(scanner, 0);

	*values = (AbiEvent){name, tuple->fields, .heads_size = tuple->heads_size};
	return values;
}

/* Fills in all but the signature's hash. */
AbiFunction *
abi_parse_function_declaration(const char *text)
{
	AbiScanner scanner = abi_scan(text);
	AbiFunction *function = palloc(sizeof(AbiFunction));
	char *name;

	scanner.is_function = true;
	(void) abi_accept(&scanner, "function");
	if (!abi_token_is_name(&scanner))
		abi_refuse(&scanner, ERRCODE_SYNTAX_ERROR, "expected the function's name",
				   FUNCTION_HINT);
	name = parse_name(&scanner);
	function->call = parse_values(&scanner, name);
	while (abi_token_is_name(&scanner) && !abi_token_is(&scanner, "returns"))
		abi_advance(&scanner);
	expect(&scanner, "returns", FUNCTION_HINT);
	function->result = parse_values(&scanner, name);
	(void) abi_accept(&scanner, ";");
	if (scanner.length > 0 || function->result->fields == NIL)
		abi_refuse(&scanner, ERRCODE_SYNTAX_ERROR,
				   "expected some outputs, and nothing after them", FUNCTION_HINT);
	return function;
}
