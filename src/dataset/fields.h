/*
 * fields.h
 *	  The fields of a transaction and its receipt, as columns.
 */
#ifndef REORG_DATASET_FIELDS_H
#define REORG_DATASET_FIELDS_H

#include "dataset/table.h"

typedef enum Field
{
	FIELD_FROM,
	FIELD_TO,
	FIELD_VALUE,
	FIELD_INPUT,
	FIELD_NONCE,
	FIELD_TYPE,
	FIELD_STATUS,
	FIELD_GAS_USED,
	FIELD_GAS_PRICE,
	FIELD_CONTRACT,
	FIELD_LOG_INDEX /* a log's place in its transaction */
} Field;

/* Each may be NULL. */
typedef struct Facts
{
	const Transaction *transaction;
	const Receipt *receipt;
	const Log *log;
} Facts;

extern Field field_for_logs(const char *name);
extern int field_parts(Field field);
extern void field_add_column(Columns *columns, Field field, const char *prefix,
							 bool binary_hashes);
extern void field_fill(Field field, Facts facts, bool binary_hashes, Datum *value,
					   bool *isnull);

#endif
