/*
 * blocks.c
 *	  The kind of table that has a row for each block.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "dataset/table.h"

enum
{
	COLUMN_PARENT_HASH = BLOCK_COLUMNS,
	COLUMN_MINER,
	COLUMN_GAS_USED,
	COLUMN_GAS_LIMIT,
	COLUMN_BASE_FEE,
	COLUMN_TRANSACTION_COUNT
};

static void
read_blocks(EventTable *table, Jsonb *spec)
{
	PartsWish *wish = table->state = palloc(sizeof(PartsWish));
	Columns *columns = &table->columns;

	*wish = (PartsWish){table->listing.start_height, PART_HEADER};
	*columns = block_columns(table->binary_hashes);
	columns_add(columns, "parent_hash", type_of_hashes(table->binary_hashes), false);
	columns_add(columns, "miner", type_of_hashes(table->binary_hashes), false);
	columns_add(columns, "gas_used", NUMERICOID, false);
	columns_add(columns, "gas_limit", NUMERICOID, false);
	columns_add(columns, "base_fee_per_gas", NUMERICOID, false);
	columns_add(columns, "transaction_count", INT8OID, false);
}

static int
emit_block(EventTable *table, const FetchedBlock *block, Rows *rows)
{
	if (block_has(table, block, PART_HEADER))
		rows_add(rows, (Row){table, block, .place = PLACE_OF_BLOCK});
	return 0;
}

static void
fill_block(const Row *row, bool binary, Datum *values, bool *isnull)
{
	const Contents *contents = row->block->contents;

	values[COLUMN_PARENT_HASH] = abi_bytes_datum(contents->parent.bytes, ABI_WORD, binary);
	isnull[COLUMN_PARENT_HASH] = !contents->parent.is_there;
	fill_address(contents->miner, binary, &values[COLUMN_MINER], &isnull[COLUMN_MINER]);
	fill_number(contents->gas_used, &values[COLUMN_GAS_USED], &isnull[COLUMN_GAS_USED]);
	fill_number(contents->gas_limit, &values[COLUMN_GAS_LIMIT], &isnull[COLUMN_GAS_LIMIT]);
	fill_number(contents->base_fee, &values[COLUMN_BASE_FEE], &isnull[COLUMN_BASE_FEE]);
	values[COLUMN_TRANSACTION_COUNT] = Int64GetDatum(contents->transaction_count);
	isnull[COLUMN_TRANSACTION_COUNT] = contents->transaction_count < 0;
}

const Dataset blocks_dataset = {"blocks",	  ",start_height,", read_blocks,
								declare_wish, emit_block,		fill_block};
