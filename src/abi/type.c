/*
 * type.c
 *	  The ABI's types: their names, and the room that they take in a log.
 *
 * An array or a tuple is encoded as a head for each member, and then the members
 * that are dynamic. The head of one of those is its offset; any other head is the
 * member itself. All that follows from the type alone is worked out here, once.
 */
#include "postgres.h"

#include "abi/type.h"

#define MAX_SCALE 80

static const struct
{
	const char *name;
	AbiType type;
} plain_types[] = {
	{"address", {.kind = ABI_ADDRESS, .size = ABI_ADDRESS_BYTES}},
	{"bool", {.kind = ABI_BOOL, .size = 1}},
	{"function", {.kind = ABI_FUNCTION, .size = ABI_ADDRESS_BYTES + 4}},
	{"bytes", {.kind = ABI_BYTES, .dynamic = true}},
	{"string", {.kind = ABI_STRING, .dynamic = true}},

	/* A signature has these under their longer names. */
	{"uint", {.kind = ABI_UINT, .size = ABI_WORD}},
	{"int", {.kind = ABI_INT, .size = ABI_WORD}},
	{"ufixed", {.kind = ABI_UINT, .size = 16, .scale = 18}},
	{"fixed", {.kind = ABI_INT, .size = 16, .scale = 18}},
	{"byte", {.kind = ABI_FIXED_BYTES, .size = 1}},
};

static AbiType *
new_type(AbiType value)
{
	AbiType *type = palloc(sizeof(AbiType));

	*type = value;
	return type;
}

/* Move past the prefix and a number, if both come next. A bad number is 0. */
static bool
take_sized(const char **at, const char *prefix, int *number)
{
	size_t length = strlen(prefix);
	const char *digits;
	char *end;
	long value;

	if (strncmp(*at, prefix, length) != 0)
		return false;
	digits = *at + length;
	if (*digits < '0' || *digits > '9')
		return false;
	value = strtol(digits, &end, 10);
	*number = *digits == '0' || value > PG_INT16_MAX ? 0 : (int) value;
	*at = end;
	return true;
}

static bool
is_width(int bits)
{
	return bits >= 8 && bits <= 8 * ABI_WORD && bits % 8 == 0;
}

/*
 * A type that is neither an array nor a tuple. Returns NULL if there is none of
 * this name, with a hint if the name looks like one of the ABI's.
 */
AbiType *
abi_elementary_type(const char *name, const char **hint)
{
	AbiKind kind = name[0] == 'u' ? ABI_UINT : ABI_INT;
	const char *at = name;
	int size;
	int scale;

	*hint = NULL;
	for (int i = 0; i < lengthof(plain_types); i++)
	{
		if (strcmp(name, plain_types[i].name) == 0)
			return new_type(plain_types[i].type);
	}

	if (take_sized(&at, "uint", &size) || take_sized(&at, "int", &size))
	{
		if (*at == '\0' && is_width(size))
			return new_type((AbiType){.kind = kind, .size = size / 8});
		*hint = "An integer has 8 to 256 bits, in steps of 8, as in uint256.";
	}
	else if (take_sized(&at, "ufixed", &size) || take_sized(&at, "fixed", &size))
	{
		if (take_sized(&at, "x", &scale) && *at == '\0' && is_width(size) && scale >= 1 &&
			scale <= MAX_SCALE)
			return new_type((AbiType){.kind = kind, .size = size / 8, .scale = scale});
		*hint = "A fixed-point number has 8 to 256 bits, in steps of 8, and 1 to 80 "
				"decimal places, as in fixed128x18.";
	}
	else if (take_sized(&at, "bytes", &size))
	{
		if (*at == '\0' && size >= 1 && size <= ABI_WORD)
			return new_type((AbiType){.kind = ABI_FIXED_BYTES, .size = size});
		*hint = "Write bytes1 to bytes32, or bytes for any length.";
	}
	return NULL;
}

AbiType *
abi_array_type(AbiType *element, int length)
{
	return new_type((AbiType){.kind = ABI_ARRAY,
							  .length = length,
							  .element = element,
							  .dynamic = element->dynamic || length == ABI_ANY_LENGTH,
							  .heads_size = Max(length, 0) * abi_head_size(element),
							  .depth = element->depth + 1,
							  .field_count = element->field_count});
}

static bool
key_is_taken(const List *fields, const char *key)
{
	ListCell *cell;

	foreach (cell, fields)
	{
		const AbiField *field = lfirst(cell);

		if (field->key != NULL && strcmp(field->key, key) == 0)
			return true;
	}
	return false;
}

/* jsonb keeps one value for a key. Names go first, as one of them may be arg_2. */
static void
choose_keys(List *fields)
{
	ListCell *cell;

	foreach (cell, fields)
	{
		AbiField *field = lfirst(cell);

		if (field->name != NULL && !key_is_taken(fields, field->name))
			field->key = field->name;
	}
	foreach (cell, fields)
	{
		AbiField *field = lfirst(cell);
		char *key;

		if (field->key != NULL)
			continue;
		key = psprintf("arg_%d", foreach_current_index(cell) + 1);
		while (key_is_taken(fields, key))
			key = psprintf("arg_%s", key);
		field->key = key;
	}
}

/* An event's data is a tuple too: that of the fields which are not indexed. */
AbiType *
abi_tuple_type(List *fields)
{
	AbiType *tuple = new_type((AbiType){.kind = ABI_TUPLE, .fields = fields, .depth = 1});
	ListCell *cell;

	foreach (cell, fields)
	{
		AbiField *field = lfirst(cell);

		tuple->depth = Max(tuple->depth, field->type->depth + 1);
		tuple->field_count += field->type->field_count + 1;
		if (field->indexed)
			continue;
		field->head = tuple->heads_size;
		tuple->heads_size += abi_head_size(field->type);
		tuple->dynamic |= field->type->dynamic;
	}
	choose_keys(fields);
	return tuple;
}

/* Without names, this is the spelling that a signature's hash is taken of. */
void
abi_spell_type(StringInfo out, const AbiType *type, bool with_names)
{
	switch (type->kind)
	{
		case ABI_UINT:
		case ABI_INT:
			if (type->kind == ABI_UINT)
				appendStringInfoChar(out, 'u');
			if (type->scale == 0)
				appendStringInfo(out, "int%d", type->size * 8);
			else
				appendStringInfo(out, "fixed%dx%d", type->size * 8, type->scale);
			break;
		case ABI_FIXED_BYTES:
			appendStringInfo(out, "bytes%d", type->size);
			break;
		case ABI_ARRAY:
			abi_spell_type(out, type->element, with_names);
			if (type->length == ABI_ANY_LENGTH)
				appendStringInfoString(out, "[]");
			else
				appendStringInfo(out, "[%d]", type->length);
			break;
		case ABI_TUPLE:
			abi_spell_fields(out, type->fields, with_names);
			break;
		default:
			for (int i = 0; i < lengthof(plain_types); i++)
			{
				if (plain_types[i].type.kind == type->kind)
					appendStringInfoString(out, plain_types[i].name);
			}
	}
}

void
abi_spell_fields(StringInfo out, const List *fields, bool with_names)
{
	ListCell *cell;

	appendStringInfoChar(out, '(');
	foreach (cell, fields)
	{
		const AbiField *field = lfirst(cell);

		if (foreach_current_index(cell) > 0)
			appendStringInfoString(out, with_names ? ", " : ",");
		abi_spell_type(out, field->type, with_names);
		if (with_names && field->indexed)
			appendStringInfoString(out, " indexed");
		if (with_names && field->name != NULL)
			appendStringInfo(out, " %s", field->name);
	}
	appendStringInfoChar(out, ')');
}
