/*
 * transactions.c
 *	  The kind of table that has a row for each transaction.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "dataset/fields.h"
#include "dataset/watch_list.h"

enum
{
	COLUMN_INDEX = BLOCK_COLUMNS,
	COLUMN_HASH,
	FIRST_FIELD
};

#define COLUMN_FROM (FIRST_FIELD + FIELD_FROM)
#define COLUMN_TO (FIRST_FIELD + FIELD_TO)

static bool
is_wanted(const EventTable *table, const Transaction *transaction, int64 height)
{
	return table->list == NULL ||
		   (list_member_int(table->watch_on, COLUMN_FROM) &&
			is_watched(table, transaction->from, height)) ||
		   (list_member_int(table->watch_on, COLUMN_TO) &&
			is_watched(table, transaction->to, height));
}

/* A block with no row needs no receipts. */
static int
receipts_if_wanted(const void *table, const FetchedBlock *block)
{
	for (int i = 0; block_has(table, block, PART_TRANSACTIONS) &&
					i < block->contents->transaction_count;
		 i++)
		if (is_wanted(table, &block->contents->transactions[i], block->height))
			return PART_RECEIPTS;
	return 0;
}

static void
read_transactions(EventTable *table, Jsonb *spec)
{
	PartsWish *wish = table->state = palloc(sizeof(PartsWish));
	Columns *columns = &table->columns;
	List *parties = list_make2_int(COLUMN_FROM, COLUMN_TO);

	*wish = (PartsWish){table->listing.start_height, PART_TRANSACTIONS, receipts_if_wanted,
						table};
	*columns = block_columns(table->binary_hashes);
	columns_add(columns, "transaction_index", INT8OID, true);
	columns_add(columns, "transaction_hash", type_of_hashes(table->binary_hashes), true);
	for (Field field = 0; field <= FIELD_CONTRACT; field++)
		field_add_column(columns, field, "", table->binary_hashes);
	columns->key = lappend_int(columns->key, COLUMN_INDEX);
	read_watch_on(table, spec, parties, parties);
}

static int
emit_transactions(EventTable *table, const FetchedBlock *block, Rows *rows)
{
	for (int i = 0; block_has(table, block, PART_TRANSACTIONS) &&
					i < block->contents->transaction_count;
		 i++)
	{
		const Transaction *transaction = &block->contents->transactions[i];
		bool is_stranger = !is_wanted(table, transaction, block->height);

		if (!is_stranger || table->takes_all)
			rows_add(rows, (Row){table, block, transaction, i, PLACE_OF_TRANSACTIONS + i,
								 is_stranger});
	}
	return 0;
}

static void
fill_transaction(const Row *row, bool binary, Datum *values, bool *isnull)
{
	const Transaction *transaction = row->item;
	Facts facts = {transaction,
				   contents_receipt(row->block->contents, row->number, transaction->hash)};

	values[COLUMN_INDEX] = Int64GetDatum(row->number);
	values[COLUMN_HASH] = abi_bytes_datum(transaction->hash, ABI_WORD, binary);
	for (Field field = 0; field <= FIELD_CONTRACT; field++)
		field_fill(field, facts, binary, &values[FIRST_FIELD + field],
				   &isnull[FIRST_FIELD + field]);
}

const Dataset transactions_dataset = {"transactions",	 ",start_height,watch,watch_on,",
									  read_transactions, declare_wish,
									  emit_transactions, fill_transaction};
