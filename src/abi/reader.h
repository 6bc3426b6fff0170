/*
 * reader.h
 *	  Read single values from a log's data, within its bounds and a budget.
 */
#ifndef REORG_ABI_READER_H
#define REORG_ABI_READER_H

#include "abi/abi.h"

/* In bytes. */
typedef struct AbiBudget
{
	int64 reading;
	int64 memory;
} AbiBudget;

typedef struct AbiReader
{
	const uint8 *data;
	int64 length;
	AbiBudget left;
	bool has_flaw; /* some value is not exactly of its type */
} AbiReader;

typedef enum AbiOutcome
{
	ABI_NOT_THERE, /* the data or the budget falls short */
	ABI_NO_VALUE,  /* its bytes are there, and mean nothing */
	ABI_VALUE
} AbiOutcome;

extern AbiReader abi_reader(const uint8 *data, size_t length);
extern bool abi_read_size(AbiReader *self, int64 at, int64 *size);
extern int64 abi_locate(AbiReader *self, const AbiType *type, int64 start, int64 heads_size,
						int64 head);
extern AbiOutcome abi_read_scalar(AbiReader *self, const AbiType *type, int64 at,
								  bool binary_hashes, Datum *value);
extern AbiOutcome abi_decode_word(AbiReader *self, const AbiType *type, const uint8 *word,
								  bool binary_hashes, Datum *value);

static inline bool
abi_spend(int64 *budget, int64 amount)
{
	*budget -= amount;
	return *budget >= 0;
}

#endif
