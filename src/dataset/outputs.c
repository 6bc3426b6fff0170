/*
 * outputs.c
 *	  The kind of table that has a row for each output of a Bitcoin transaction.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "dataset/watch_list.h"

#define UNITS_IN_A_COIN 100000000

enum
{
	COLUMN_TRANSACTION_INDEX = BLOCK_COLUMNS,
	COLUMN_TRANSACTION_HASH,
	COLUMN_INDEX,
	COLUMN_ADDRESS,
	COLUMN_SCRIPT,
	COLUMN_VALUE,
	COLUMN_COINBASE
};

static void
read_outputs(EventTable *table, Jsonb *spec)
{
	PartsWish *wish = table->state = palloc(sizeof(PartsWish));
	Columns *columns = &table->columns;

	*wish = (PartsWish){table->listing.start_height, PART_TRANSACTIONS};
	*columns = block_columns(table->binary_hashes);
	columns_add(columns, "transaction_index", INT8OID, true);
	columns_add(columns, "transaction_hash", type_of_hashes(table->binary_hashes), true);
	columns_add(columns, "output_index", INT8OID, true);
	columns_add(columns, "address", TEXTOID, false);
	columns_add(columns, "script", type_of_hashes(table->binary_hashes), true);
	columns_add(columns, "value", NUMERICOID, true);
	columns_add(columns, "coinbase", BOOLOID, true);
	columns->key =
		lappend_int(lappend_int(columns->key, COLUMN_TRANSACTION_INDEX), COLUMN_INDEX);
	read_watch_on(table, spec, list_make1_int(COLUMN_ADDRESS),
				  list_make1_int(COLUMN_ADDRESS));
}

static int
emit_outputs(EventTable *table, const FetchedBlock *block, Rows *rows)
{
	ListCell *cell;

	foreach (cell, block_has(table, block, 0) ? block->contents->outputs : NIL)
	{
		const Output *output = lfirst(cell);
		Word key = {output->address != NULL};
		bool is_wanted;

		if (key.is_there && table->list != NULL)
			entry_key(table, output->address, (int) strlen(output->address), key.bytes);
		is_wanted = table->list == NULL || is_watched(table, key, block->height);
		if (is_wanted || table->takes_all)
			rows_add(rows, (Row){table, block, output, 0, foreach_current_index(cell),
								 !is_wanted});
	}
	return 0;
}

/* From the node's digits, and so exact. */
static Datum
units_of(const char *coins)
{
	Datum amount = DirectFunctionCall3(numeric_in, CStringGetDatum(coins),
									   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));

	return DirectFunctionCall1(
		numeric_trim_scale,
		DirectFunctionCall2(numeric_mul, amount,
							NumericGetDatum(int64_to_numeric(UNITS_IN_A_COIN))));
}

static void
fill_output(const Row *row, bool binary, Datum *values, bool *isnull)
{
	const Output *output = row->item;

	values[COLUMN_TRANSACTION_INDEX] = Int64GetDatum(output->transaction);
	values[COLUMN_TRANSACTION_HASH] =
		hex_or_bytes(row->table, output->transaction_hash, ABI_WORD, binary);
	values[COLUMN_INDEX] = Int64GetDatum(output->index);
	isnull[COLUMN_ADDRESS] = output->address == NULL;
	values[COLUMN_ADDRESS] =
		output->address ? CStringGetTextDatum(output->address) : (Datum) 0;
	values[COLUMN_SCRIPT] =
		hex_or_bytes(row->table, output->script, output->length, binary);
	values[COLUMN_VALUE] = units_of(output->coins);
	values[COLUMN_COINBASE] = BoolGetDatum(output->is_coinbase);
}

const Dataset outputs_dataset = {
	"outputs",	 ",start_height,watch,watch_on,", read_outputs, declare_wish, emit_outputs,
	fill_output, .is_for_bitcoin = true};
