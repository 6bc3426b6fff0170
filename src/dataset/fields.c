/*
 * fields.c
 *	  The fields of a transaction and its receipt, as columns.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "dataset/fields.h"
#include "dataset/spec.h"

#define BYTES InvalidOid

static const struct
{
	const char *name;
	Oid type;
	int parts;
	bool is_for_logs;
} fields[] = {
	[FIELD_FROM] = {"from", BYTES, PART_TRANSACTIONS, true},
	[FIELD_TO] = {"to", BYTES, PART_TRANSACTIONS, true},
	[FIELD_VALUE] = {"value", NUMERICOID, PART_TRANSACTIONS, true},
	[FIELD_INPUT] = {"input", BYTES, PART_TRANSACTIONS, true},
	[FIELD_NONCE] = {"nonce", NUMERICOID, PART_TRANSACTIONS, true},
	[FIELD_TYPE] = {"type", INT8OID, PART_TRANSACTIONS},
	[FIELD_STATUS] = {"status", INT8OID, PART_RECEIPTS, true},
	[FIELD_GAS_USED] = {"gas_used", INT8OID, PART_RECEIPTS, true},
	[FIELD_GAS_PRICE] = {"effective_gas_price", NUMERICOID,
						 PART_TRANSACTIONS | PART_RECEIPTS, true},
	[FIELD_CONTRACT] = {"contract_address", BYTES, PART_RECEIPTS},
	[FIELD_LOG_INDEX] = {"log_index", INT8OID, PART_RECEIPTS, true},
};

/* As a user names it in transaction_columns. */
Field
field_for_logs(const char *name)
{
	List *choices = NIL;

	for (Field field = 0; field < lengthof(fields); field++)
		if (fields[field].is_for_logs && strcmp(fields[field].name, name) == 0)
			return field;
		else if (fields[field].is_for_logs)
			choices = lappend(choices, (void *) fields[field].name);
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("a transaction has no column \"%s\"", name),
					errhint("transaction_columns takes any of %s.", quoted_list(choices))));
}

int
field_parts(Field field)
{
	return fields[field].parts;
}

void
field_add_column(Columns *columns, Field field, const char *prefix, bool binary_hashes)
{
	columns_add(columns, psprintf("%s%s", prefix, fields[field].name),
				fields[field].type == BYTES ? type_of_hashes(binary_hashes)
											: fields[field].type,
				false);
}

static void
fill_count(int64 count, Datum *value, bool *isnull)
{
	*value = Int64GetDatum(count);
	*isnull = count < 0;
}

/* A receipt from before the fee market may have no price, which its transaction has. */
void
field_fill(Field field, Facts facts, bool binary, Datum *value, bool *isnull)
{
	const Transaction *transaction = facts.transaction;
	const Receipt *receipt = facts.receipt;

	*value = (Datum) 0;
	*isnull = (fields[field].parts & PART_TRANSACTIONS && transaction == NULL) ||
			  (fields[field].parts & PART_RECEIPTS && receipt == NULL);
	if (*isnull)
		return;

	/* NOLINTBEGIN(clang-analyzer-core.*): it has the parts that the field needs */
	switch (field)
	{
		case FIELD_FROM:
		case FIELD_TO:
			fill_address(field == FIELD_TO ? transaction->to : transaction->from, binary,
						 value, isnull);
			break;
		case FIELD_VALUE:
		case FIELD_NONCE:
			fill_number(field == FIELD_VALUE ? transaction->value : transaction->nonce,
						value, isnull);
			break;
		case FIELD_INPUT:
			*isnull = transaction->input == NULL;
			if (!*isnull)
				*value =
					abi_bytes_datum(transaction->input, transaction->input_length, binary);
			break;
		case FIELD_TYPE:
			fill_count(transaction->type, value, isnull);
			break;
		case FIELD_STATUS:
		case FIELD_GAS_USED:
			fill_count(field == FIELD_STATUS ? receipt->status : receipt->gas_used, value,
					   isnull);
			break;
		case FIELD_GAS_PRICE:
			fill_number(receipt->gas_price.is_there ? receipt->gas_price
													: transaction->gas_price,
						value, isnull);
			break;
		case FIELD_CONTRACT:
			fill_address(receipt->contract, binary, value, isnull);
			break;
		case FIELD_LOG_INDEX:
			fill_count(receipt->first_log < 0 ? -1 : facts.log->index - receipt->first_log,
					   value, isnull);
			break;
	}
	/* NOLINTEND(clang-analyzer-core.*) */
}
