/*
 * reader.c
 *	  Read single values from a log's data, within its bounds and a budget.
 *
 * Offsets may lead to the same bytes many times, and elements may take no bytes at
 * all, so a small log can describe a vast value. Each log therefore has a budget,
 * of bytes to read and of memory to fill. Nothing else looks at its data.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "abi/reader.h"
#include "abi/type.h"
#include "abi/utf8.h"
#include "abi/word.h"
#include "base/compat.h"

/* A compiler's encoding is read once over. The rest allows for some sharing. */
#define READING_BUDGET(length) (2 * (int64) (length) + 4096)

/* Well within the limits of palloc and jsonb, which would raise an error. */
#define MEMORY_BUDGET ((int64) 64 * 1024 * 1024)

#define HEX_LENGTH(bytes) (2 + 2 * (bytes))

AbiReader
abi_reader(const uint8 *data, size_t length)
{
	return (AbiReader){
		.data = data,
		.length = (int64) length,
		.left = {.reading = READING_BUDGET(length), .memory = MEMORY_BUDGET}};
}

/* NULL if the data or the budget falls short. */
static const uint8 *
read_bytes(AbiReader *self, int64 at, int64 length)
{
	if (at + length > self->length || !abi_spend(&self->left.reading, length))
		return NULL;
	return self->data + at;
}

/* An offset or a length. They are kept to 32 bits, so that sums cannot overflow. */
bool
abi_read_size(AbiReader *self, int64 at, int64 *size)
{
	const uint8 *word = read_bytes(self, at, ABI_WORD);
	uint32 low;

	if (word == NULL || !abi_is_filled(word, ABI_WORD - sizeof(low), 0))
		return false;
	memcpy(&low, word + ABI_WORD - sizeof(low), sizeof(low));
	*size = pg_ntoh32(low);
	return true;
}

/* Where is a member of the array or tuple whose heads are at "start"? -1 if nowhere. */
int64
abi_locate(AbiReader *self, const AbiType *type, int64 start, int64 heads_size, int64 head)
{
	int64 offset;

	if (!type->dynamic)
		return start + head;

	/* An offset into the heads would pass other members off as this one. */
	if (!abi_read_size(self, start + head, &offset) || offset < heads_size ||
		start + offset > self->length)
		return -1;
	return start + offset;
}

/* Lower-case 0x text, or bytea. */
Datum
abi_bytes_datum(const uint8 *bytes, size_t length, bool binary_hashes)
{
	size_t size = VARHDRSZ + (binary_hashes ? length : HEX_LENGTH(length));
	struct varlena *result = palloc(size);
	char *out = VARDATA(result);

	SET_VARSIZE(result, size);
	if (binary_hashes)
		memcpy(out, bytes, length);
	else
	{
		*out++ = '0';
		*out++ = 'x';
		hex_encode((const char *) bytes, length, out);
	}
	return PointerGetDatum(result);
}

/* Of a uint256. */
Datum
abi_number_datum(const uint8 word[ABI_WORD])
{
	return NumericGetDatum(abi_word_to_numeric(&(AbiType){ABI_UINT, ABI_WORD}, word));
}

/* Old compilers leave stray bits above an address, and contracts ignore them. */
AbiOutcome
abi_decode_word(AbiReader *self, const AbiType *type, const uint8 *word, bool binary_hashes,
				Datum *value)
{
	if (!abi_word_is_clean(type, word))
	{
		self->has_flaw = true;
		if (type->kind != ABI_ADDRESS)
			return ABI_NO_VALUE;
	}
	if (abi_is_number(type))
		*value = NumericGetDatum(abi_word_to_numeric(type, word));
	else if (type->kind == ABI_BOOL)
		*value = BoolGetDatum(word[ABI_WORD - 1]);
	else
		*value = abi_bytes_datum(word + abi_value_offset(type), type->size, binary_hashes);
	return ABI_VALUE;
}

/* Any value but an array or a tuple. */
AbiOutcome
abi_read_scalar(AbiReader *self, const AbiType *type, int64 at, bool binary_hashes,
				Datum *value)
{
	const uint8 *bytes;
	int64 size;

	if (abi_is_word(type))
	{
		bytes = read_bytes(self, at, ABI_WORD);
		return bytes ? abi_decode_word(self, type, bytes, binary_hashes, value)
					 : ABI_NOT_THERE;
	}

	/* The padding after the content means nothing, and some compilers leave it out. */
	if (!abi_read_size(self, at, &size))
		return ABI_NOT_THERE;
	bytes = read_bytes(self, at + ABI_WORD, size);
	if (bytes == NULL || !abi_spend(&self->left.memory, HEX_LENGTH(size)))
		return ABI_NOT_THERE;

	if (type->kind == ABI_BYTES)
		*value = abi_bytes_datum(bytes, size, binary_hashes);
	else
		*value = PointerGetDatum(abi_text_from_utf8((const char *) bytes, (int) size));
	self->has_flaw |= DatumGetPointer(*value) == NULL;
	return DatumGetPointer(*value) != NULL ? ABI_VALUE : ABI_NO_VALUE;
}
