/*
 * decode.c
 *	  A log's arguments as column values.
 *
 * Anyone can emit any log, so nothing in one may raise an error. An argument, or a part of
 * one, that is no value of its type is NULL, and the others are still decoded.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "abi/compound.h"
#include "abi/reader.h"
#include "abi/type.h"

/* The type of the value that abi_decode_log() gives for this field. */
Oid
abi_column_type(const AbiField *field, bool binary_hashes)
{
	const AbiType *type = field->type;

	if (abi_is_number(type))
		return NUMERICOID;
	if (type->kind == ABI_BOOL)
		return BOOLOID;
	if (type->kind == ABI_STRING && !field->indexed)
		return TEXTOID;
	if (abi_is_compound(type) && !field->indexed)
		return JSONBOID;
	return binary_hashes ? BYTEAOID : TEXTOID;
}

static bool
decode_topic(AbiReader *reader, const AbiType *type, const uint8 *topic, bool binary_hashes,
			 Datum *value)
{
	if (abi_is_word(type))
		return abi_decode_word(reader, type, topic, binary_hashes, value) == ABI_VALUE;
	*value = abi_bytes_datum(topic, ABI_WORD, binary_hashes);
	return true;
}

static bool
decode_data(AbiReader *reader, const AbiEvent *event, const AbiField *field,
			bool binary_hashes, Datum *value)
{
	const AbiType *type = field->type;
	AbiBudget before = reader->left;
	int64 at;

	/* A plain word cannot multiply, so it is had whatever the others have spent. */
	if (abi_is_word(type))
		reader->left.reading += ABI_WORD;

	at = abi_locate(reader, type, 0, event->heads_size, field->head);
	if (at >= 0 && (abi_is_compound(type) ? abi_read_compound(reader, type, at, value)
										  : abi_read_scalar(reader, type, at, binary_hashes,
															value) == ABI_VALUE))
		return true;

	/* It has kept no memory, and must not starve the fields after it. */
	reader->left = before;
	return false;
}

/*
 * Fill in a value for each of the event's fields, and return false if any has a flaw.
 * The caller has seen that there are topic_count topics, the signature's first, and
 * frees the memory. No value points into the log.
 *
 * Call this in a transaction: a database that is not in UTF-8 looks up its
 * conversion when it first needs it.
 */
bool
abi_decode_log(const AbiEvent *event, const uint8 (*topics)[ABI_WORD], const uint8 *data,
			   size_t length, bool binary_hashes, Datum *values, bool *isnull)
{
	AbiReader reader = abi_reader(data, length);
	bool whole = true;

	for (int i = 0; i < list_length(event->fields); i++)
	{
		const AbiField *field = list_nth(event->fields, i);
		Datum *value = &values[i];

		*value = (Datum) 0;
		if (field->indexed)
			isnull[i] = !decode_topic(&reader, field->type, topics[field->topic],
									  binary_hashes, value);
		else
			isnull[i] = !decode_data(&reader, event, field, binary_hashes, value);
		whole &= !isnull[i];
	}
	return whole && !reader.has_flaw;
}
