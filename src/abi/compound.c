/*
 * compound.c
 *	  An array or a tuple in a log's data, as jsonb.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "abi/compound.h"
#include "abi/type.h"
#include "base/compat.h"

/* What each takes of the memory budget: roughly its size in the tree and in jsonb. */
#define SCALAR_COST 192
#define CONTAINER_COST 512

typedef struct Builder
{
	AbiReader *reader;
	JsonbParseState *open;
	JsonbValue *closed; /* the container that ended last */
} Builder;

static bool push_value(Builder *self, JsonbIteratorToken role, const AbiType *type,
					   int64 at);

static JsonbValue
string_value(char *string, size_t length)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = (int) length, .val = string}};
}

static bool
push_scalar(Builder *self, JsonbIteratorToken role, const AbiType *type, int64 at)
{
	JsonbValue scalar;
	Datum value;
	AbiOutcome outcome = abi_spend(&self->reader->left.memory, SCALAR_COST)
							 ? abi_read_scalar(self->reader, type, at, false, &value)
							 : ABI_NOT_THERE;

	if (outcome == ABI_NOT_THERE)
		return false;

	if (outcome == ABI_NO_VALUE)
		scalar = (JsonbValue){.type = jbvNull};
	else if (abi_is_number(type))
		scalar = (JsonbValue){.type = jbvNumeric, .val.numeric = DatumGetNumeric(value)};
	else if (type->kind == ABI_BOOL)
		scalar = (JsonbValue){.type = jbvBool, .val.boolean = DatumGetBool(value)};
	else
	{
		text *string = DatumGetTextPP(value);

		scalar = string_value(VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string));
	}
	pushJsonbValue(&self->open, role, &scalar);
	return true;
}

static bool
push_array(Builder *self, const AbiType *type, int64 at)
{
	int64 head_size = abi_head_size(type->element);
	int64 count = type->length;

	if (count == ABI_ANY_LENGTH)
	{
		if (!abi_read_size(self->reader, at, &count))
			return false;
		at += ABI_WORD;
	}
	if (at + count * head_size > self->reader->length)
		return false;

	pushJsonbValue(&self->open, WJB_BEGIN_ARRAY, NULL);
	for (int64 i = 0; i < count; i++)
	{
		int64 place =
			abi_locate(self->reader, type->element, at, count * head_size, i * head_size);

		CHECK_FOR_INTERRUPTS();
		if (place < 0 || !push_value(self, WJB_ELEM, type->element, place))
			return false;
	}
	self->closed = pushJsonbValue(&self->open, WJB_END_ARRAY, NULL);
	return true;
}

static bool
push_tuple(Builder *self, const AbiType *type, int64 at)
{
	ListCell *cell;

	pushJsonbValue(&self->open, WJB_BEGIN_OBJECT, NULL);
	foreach (cell, type->fields)
	{
		const AbiField *field = lfirst(cell);
		JsonbValue key = string_value(field->key, strlen(field->key));
		int64 place =
			abi_locate(self->reader, field->type, at, type->heads_size, field->head);

		if (place < 0 || !abi_spend(&self->reader->left.memory, key.val.string.len))
			return false;
		pushJsonbValue(&self->open, WJB_KEY, &key);
		if (!push_value(self, WJB_VALUE, field->type, place))
			return false;
	}
	self->closed = pushJsonbValue(&self->open, WJB_END_OBJECT, NULL);
	return true;
}

/* The parser's limit on depth bounds this recursion. */
static bool
push_value(Builder *self, JsonbIteratorToken role, const AbiType *type, int64 at)
{
	AbiBudget *left = &self->reader->left;

	if (!abi_is_compound(type))
		return push_scalar(self, role, type, at);

	/* What takes no bytes pays for a word, or there could be any number of them. */
	if (abi_head_size(type) == 0 && !abi_spend(&left->reading, ABI_WORD))
		return false;
	if (!abi_spend(&left->memory, CONTAINER_COST))
		return false;
	return type->kind == ABI_ARRAY ? push_array(self, type, at)
								   : push_tuple(self, type, at);
}

/* The tree is several times the size of its jsonb, so it does not outlive this call. */
bool
abi_read_compound(AbiReader *reader, const AbiType *type, int64 at, Datum *value)
{
	MemoryContext tree =
		AllocSetContextCreate(CurrentMemoryContext, "ABI value", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(tree);
	Builder builder = {.reader = reader};
	bool decoded = push_value(&builder, WJB_ELEM, type, at);

	MemoryContextSwitchTo(caller);
	if (decoded)
		*value = JsonbPGetDatum(JsonbValueToJsonb(builder.closed));
	MemoryContextDelete(tree);
	return decoded;
}
