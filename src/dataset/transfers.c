/*
 * transfers.c
 *	  The kind of table that has a row for each movement of a chain's own coin.
 *
 * With "internal" in its spec they come from traces. Otherwise it has only what each
 * transaction itself has sent. Withdrawals and rollups' mints are in no trace.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "dataset/spec.h"
#include "dataset/watch_list.h"

enum
{
	COLUMN_INDEX = BLOCK_COLUMNS,
	COLUMN_TRANSACTION_INDEX,
	COLUMN_TRANSACTION_HASH,
	COLUMN_TRACE_ADDRESS,
	COLUMN_KIND,
	COLUMN_FROM,
	COLUMN_TO,
	COLUMN_VALUE
};

static const char *const kind_names[] = {[MOVE_CALL] = "call",
										 [MOVE_CREATE] = "create",
										 [MOVE_SELFDESTRUCT] = "selfdestruct",
										 [MOVE_WITHDRAWAL] = "withdrawal",
										 [MOVE_MINT] = "mint",
										 [MOVE_SYSTEM] = "system"};

/* Each move's index counts them all, so receipts are needed whoever is watched. */
static int
receipts_if_any_value(const void *table, const FetchedBlock *block)
{
	for (int i = 0; block_has(table, block, PART_TRANSACTIONS) &&
					i < block->contents->transaction_count;
		 i++)
		if (!word_is_zero(block->contents->transactions[i].value))
			return PART_RECEIPTS;
	return 0;
}

static void
read_transfers(EventTable *table, Jsonb *spec)
{
	PartsWish *wish = table->state = palloc(sizeof(PartsWish));
	Oid bytes = type_of_hashes(table->binary_hashes);
	Columns *columns = &table->columns;
	List *parties = list_make2_int(COLUMN_FROM, COLUMN_TO);

	*wish = (PartsWish){table->listing.start_height, PART_TRANSACTIONS | PART_WITHDRAWALS,
						receipts_if_any_value, table};
	if (spec_member(spec, "internal") == NULL || spec_flag(spec, "internal"))
		*wish = (PartsWish){wish->from_height, wish->of_every_block | PART_TRACES};
	*columns = block_columns(table->binary_hashes);
	columns_add(columns, "transfer_index", INT8OID, true);
	columns_add(columns, "transaction_index", INT8OID, false);
	columns_add(columns, "transaction_hash", bytes, false);
	columns_add(columns, "trace_address", INT4ARRAYOID, false);
	columns_add(columns, "kind", TEXTOID, true);
	columns_add(columns, "from", bytes, false);
	columns_add(columns, "to", bytes, true);
	columns_add(columns, "value", NUMERICOID, true);
	columns->key = lappend_int(columns->key, COLUMN_INDEX);
	read_watch_on(table, spec, parties, parties);
}

static List *
add_move(List *moves, Move move)
{
	return word_is_zero(move.value)
			   ? moves
			   : lappend(moves, memcpy(palloc(sizeof(Move)), &move, sizeof(Move)));
}

static List *
add_own_move(List *moves, const Contents *contents, int place)
{
	const Transaction *sent = &contents->transactions[place];
	const Receipt *receipt = contents_receipt(contents, place, sent->hash);

	if (word_is_zero(sent->value) || receipt == NULL || receipt->status == 0)
		return moves;
	if (receipt->status < 0)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("receipts this old do not say whether a transaction failed, "
							   "so traces are needed")));
	return add_move(moves,
					(Move){sent->to.is_there ? MOVE_CALL : MOVE_CREATE, place, sent->from,
						   sent->to.is_there ? sent->to : receipt->contract, sent->value});
}

static List *
moves_of(const Contents *contents, bool is_traced)
{
	List *moves = NIL;
	int next = 0;

	for (int i = 0; i < contents->transaction_count; i++)
	{
		const Transaction *sent = &contents->transactions[i];

		moves =
			add_move(moves, (Move){MOVE_MINT, i, .to = sent->from, sent->mint, NO_PATH});
		if (!is_traced)
			moves = add_own_move(moves, contents, i);
		while (is_traced && next < list_length(contents->moves) &&
			   ((Move *) list_nth(contents->moves, next))->transaction == i)
			moves = lappend(moves, list_nth(contents->moves, next++));
	}
	if (is_traced)
		moves = list_concat(moves, list_copy_tail(contents->moves, next));
	return list_concat(moves, contents->withdrawals);
}

static int
emit_transfers(EventTable *table, const FetchedBlock *block, Rows *rows)
{
	int parts = ((PartsWish *) table->state)->of_every_block;
	List *moves = block_has(table, block, parts)
					  ? moves_of(block->contents, parts & PART_TRACES)
					  : NIL;

	for (int i = 0; i < list_length(moves); i++)
	{
		const Move *move = list_nth(moves, i);
		bool is_wanted = table->list == NULL ||
						 (list_member_int(table->watch_on, COLUMN_FROM) &&
						  is_watched(table, move->from, block->height)) ||
						 (list_member_int(table->watch_on, COLUMN_TO) &&
						  is_watched(table, move->to, block->height));

		if (is_wanted || table->takes_all)
			rows_add(rows,
					 (Row){table, block, move, i, PLACE_OF_TRANSFERS + i, !is_wanted});
	}
	return 0;
}

static Datum
path_of(const Move *move)
{
	Datum *steps = palloc(move->depth * sizeof(Datum));

	for (int i = 0; i < move->depth; i++)
		steps[i] = Int32GetDatum(move->path[i]);
	return PointerGetDatum(
		construct_array(steps, move->depth, INT4OID, sizeof(int32), true, TYPALIGN_INT));
}

static void
fill_transfer(const Row *row, bool binary, Datum *values, bool *isnull)
{
	const Move *move = row->item;
	bool has_none = move->transaction < 0;

	values[COLUMN_INDEX] = Int64GetDatum(row->number);
	values[COLUMN_TRANSACTION_INDEX] = Int64GetDatum(move->transaction);
	values[COLUMN_TRANSACTION_HASH] =
		has_none
			? (Datum) 0
			: abi_bytes_datum(row->block->contents->transactions[move->transaction].hash,
							  ABI_WORD, binary);
	isnull[COLUMN_TRANSACTION_INDEX] = isnull[COLUMN_TRANSACTION_HASH] = has_none;
	isnull[COLUMN_TRACE_ADDRESS] = move->depth == NO_PATH;
	values[COLUMN_TRACE_ADDRESS] = move->depth == NO_PATH ? (Datum) 0 : path_of(move);
	values[COLUMN_KIND] = CStringGetTextDatum(kind_names[move->kind]);
	fill_address(move->from, binary, &values[COLUMN_FROM], &isnull[COLUMN_FROM]);
	fill_address(move->to, binary, &values[COLUMN_TO], &isnull[COLUMN_TO]);
	fill_number(move->value, &values[COLUMN_VALUE], &isnull[COLUMN_VALUE]);
}

const Dataset transfers_dataset = {"native_transfers", ",start_height,watch,watch_on,",
								   read_transfers,	   declare_wish,
								   emit_transfers,	   fill_transfer};
