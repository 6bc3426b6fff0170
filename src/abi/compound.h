/*
 * compound.h
 *	  An array or a tuple in a log's data, as jsonb.
 */
#ifndef REORG_ABI_COMPOUND_H
#define REORG_ABI_COMPOUND_H

#include "abi/reader.h"

extern bool abi_read_compound(AbiReader *reader, const AbiType *type, int64 at,
							  Datum *value);

#endif
