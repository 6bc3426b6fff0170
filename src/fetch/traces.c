/*
 * traces.c
 *	  The movements of coin in a block's traces.
 *
 * trace_block gives a flat list of frames, each before those under it. geth's callTracer
 * nests them. In both, a frame that fails undoes those under it, which show no error of
 * their own. "untraced" is the hash of a transaction that may have no trace, as Polygon's
 * own has none.
 *
 * Arbitrum itself also moves coin. During a transaction that is a frame of type INVALID.
 * Before and after, it is in two lists of the top frame, and holds even if that fails.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "fetch/traces.h"

/* The EVM's limit, and a self-destruct under the deepest call. */
#define MOST_DEPTH 1026

#define ARBITRUM_MOVE "\"invalid\""

#define MALFORMED "the node gave a malformed trace"
#define LACKING "the node gave no trace of one of the block's transactions"

typedef struct Walk
{
	List *moves;
	int transaction;
	const Json *top; /* that transaction's frame */
	int depth;
	int32 path[MOST_DEPTH];
} Walk;

/* How each form spells the frames that can move coin. delegatecall and callcode cannot. */
static const struct
{
	const char *word;
	MoveKind kind;
} kinds[] = {{"\"call\"", MOVE_CALL},
			 {"\"create\"", MOVE_CREATE},
			 {"\"create2\"", MOVE_CREATE},
			 {"\"suicide\"", MOVE_SELFDESTRUCT},
			 {"\"selfdestruct\"", MOVE_SELFDESTRUCT},
			 {ARBITRUM_MOVE, MOVE_SYSTEM}};

static bool
is_word(const Json *word, const char *quoted)
{
	return word != NULL && pg_strncasecmp(word->token, quoted, strlen(quoted)) == 0;
}

static bool
find_kind(const Json *word, MoveKind *kind)
{
	for (int i = 0; i < lengthof(kinds); i++)
		if (is_word(word, kinds[i].word))
		{
			*kind = kinds[i].kind;
			return true;
		}
	return false;
}

static bool
has_failed(const Json *frame)
{
	const Json *error = json_field(frame, "error");

	return error != NULL && error->token_end - error->token > (int) strlen("\"\"");
}

/* False if it is malformed. */
static bool
add_move_at(Walk *walk, int depth, MoveKind kind, const Json *from, const Json *to,
			const Json *value)
{
	Move found = {kind,
				  walk->transaction,
				  address_from_json(from),
				  address_from_json(to),
				  word_from_json(value),
				  depth};
	size_t path_bytes = Max(depth, 0) * sizeof(int32);
	Move *move;

	if (word_is_zero(found.value))
		return found.value.is_there || value == NULL;

	/* With one end, it is a fee, or the mint that its transaction shows. */
	if (kind == MOVE_SYSTEM && (word_is_zero(found.from) || word_is_zero(found.to)))
		return true;
	move = palloc(sizeof(Move) + path_bytes);
	*move = found;
	memcpy(move->path, walk->path, path_bytes);
	walk->moves = lappend(walk->moves, move);
	return found.from.is_there && found.to.is_there && found.value.is_there;
}

static bool
add_move(Walk *walk, MoveKind kind, const Json *from, const Json *to, const Json *value)
{
	return add_move_at(walk, walk->depth, kind, from, to, value);
}

static bool
add_system_moves(Walk *walk, const char *list)
{
	for (const Json *one = json_first(json_field(walk->top, list)); one; one = one->next)
		if (!add_move_at(walk, NO_PATH, MOVE_SYSTEM, json_field(one, "from"),
						 json_field(one, "to"), json_field(one, "value")))
			return false;
	return true;
}

/* With NULL it only ends the last one. False if either is malformed. */
static bool
next_transaction(Walk *walk, const Json *top)
{
	bool is_sound = add_system_moves(walk, "afterEVMTransfers");

	walk->transaction++;
	walk->top = top;
	return is_sound && add_system_moves(walk, "beforeEVMTransfers");
}

static bool
is_of(const Json *hash, const uint8 *bytes)
{
	uint8 given[ABI_WORD];

	return json_bytes(hash, given, ABI_WORD) && memcmp(given, bytes, ABI_WORD) == 0;
}

/* The frame above it must have come, since that may be one that failed. */
static bool
read_path(Walk *walk, const Json *path)
{
	int previous_depth = walk->depth;

	walk->depth = 0;
	for (const Json *step = json_first(path); step != NULL; step = step->next)
	{
		if (walk->depth == MOST_DEPTH || json_count(step) < 0 ||
			(step->next != NULL && (walk->depth >= previous_depth ||
									walk->path[walk->depth] != json_count(step))))
			return false;
		walk->path[walk->depth++] = (int32) json_count(step);
	}
	return json_is(path, JSON_KIND_ARRAY);
}

static bool
take_flat_frame(Walk *walk, const Json *frame)
{
	const Json *action = json_field(frame, "action");
	const Json *word = json_field(action, "callType");
	MoveKind kind;

	word = word ? word : json_field(frame, "type");
	if (word == NULL || !find_kind(word, &kind))
		return word != NULL;
	if (kind == MOVE_SELFDESTRUCT)
		return add_move(walk, kind, json_field(action, "address"),
						json_field(action, "refundAddress"), json_field(action, "balance"));
	return add_move(walk, kind, json_field(action, "from"),
					kind != MOVE_CREATE
						? json_field(action, "to")
						: json_field(json_field(frame, "result"), "address"),
					json_field(action, "value"));
}

static bool
is_untraced(const Contents *contents, int place, const uint8 *untraced)
{
	return place < contents->transaction_count &&
		   memcmp(contents->transactions[place].hash, untraced, ABI_WORD) == 0;
}

static const char *
finish(Contents *contents, Walk *walk, List *mints, const uint8 *untraced)
{
	if (!next_transaction(walk, NULL))
		return MALFORMED;
	if (walk->transaction + is_untraced(contents, walk->transaction, untraced) !=
		contents->transaction_count)
		return LACKING;
	contents->moves = list_concat(walk->moves, mints);
	contents->parts |= PART_TRACES;
	return NULL;
}

/* A contract has named its receiver. Other rewards are a miner's. */
static bool
add_if_minted(List **mints, const Json *reward)
{
	Move mint = {MOVE_MINT, -1, .to = address_from_json(json_field(reward, "author")),
				 word_from_json(json_field(reward, "value")), NO_PATH};

	if (!is_word(json_field(reward, "rewardType"), "\"external\""))
		return true;
	if (!word_is_zero(mint.value))
		*mints = lappend(*mints, memcpy(palloc(sizeof(Move)), &mint, sizeof(Move)));
	return mint.to.is_there && mint.value.is_there;
}

/* Since the Merge, Nethermind gives this one in place of the real ones. */
static bool
is_stand_in(const Json *reward)
{
	return is_word(json_field(reward, "rewardType"), "\"block\"") &&
		   word_is_zero(word_from_json(json_field(reward, "value")));
}

/* Returns why they cannot be used, or NULL. They were asked for by the block's number. */
const char *
take_flat_traces(Contents *contents, const Json *traces, const uint8 *block_hash,
				 const uint8 *untraced, bool has_mints)
{
	Walk walk = {.transaction = -1};
	List *mints = NIL;
	int failed_at = MOST_DEPTH; /* the depth of the failed frame that we are under */
	int64 promised = 0;			/* frames that those above them have announced */

	for (const Json *frame = json_first(traces); frame != NULL; frame = frame->next)
	{
		const Json *hash = json_field(frame, "transactionHash");

		if (!is_of(json_field(frame, "blockHash"), block_hash))
			return "the node gave the traces of another block";

		/* A reward. */
		if (hash == NULL && has_mints && contents->is_merged &&
			is_stand_in(json_field(frame, "action")))
			return "the node hides what the bridge mints, which Erigon shows";
		if (hash == NULL && has_mints &&
			!add_if_minted(&mints, json_field(frame, "action")))
			return MALFORMED;
		if (hash == NULL)
			continue;
		if (!read_path(&walk, json_field(frame, "traceAddress")) ||
			(walk.depth == 0 && !next_transaction(&walk, frame)))
			return MALFORMED;
		if (walk.transaction < 0 || walk.transaction >= contents->transaction_count ||
			!is_of(hash, contents->transactions[walk.transaction].hash))
			return LACKING;
		promised += Max(json_count(json_field(frame, "subtraces")), 0) - (walk.depth > 0);
		if (walk.depth <= failed_at)
			failed_at = has_failed(frame) ? walk.depth : MOST_DEPTH;
		if (failed_at == MOST_DEPTH && !take_flat_frame(&walk, frame))
			return MALFORMED;
	}
	return promised > 0 ? "the node left out a frame of a trace"
						: finish(contents, &walk, mints, untraced);
}

/* trace_block leaves such a frame out, and so numbers the later ones without it. */
static bool
is_unpaid_precompile(const Json *frame)
{
	return is_precompile(address_from_json(json_field(frame, "to")).bytes) &&
		   word_is_zero(word_from_json(json_field(frame, "value")));
}

static bool
is_same_address(const Json *one, const Json *other)
{
	return memcmp(address_from_json(one).bytes, address_from_json(other).bytes, ABI_WORD) ==
		   0;
}

/*
 * Arbitrum traces a retryable's move into escrow before it looks at the balance. The only
 * sign that it failed is the next frame, in which another account gives the fee back.
 */
static bool
is_unfunded(const Json *frame)
{
	const Json *payer = json_field(frame, "from");
	const Json *refunder = json_field(frame->next, "from");

	return is_word(json_field(frame, "type"), ARBITRUM_MOVE) &&
		   is_word(json_field(frame->next, "type"), ARBITRUM_MOVE) &&
		   is_same_address(json_field(frame->next, "to"), payer) &&
		   !is_same_address(refunder, payer);
}

/* NOLINTBEGIN(misc-no-recursion): MOST_DEPTH bounds it */
static bool
take_nested_frame(Walk *walk, const Json *frame)
{
	const Json *word = json_field(frame, "type");
	bool is_sound = word != NULL && walk->depth < MOST_DEPTH;
	MoveKind kind;

	check_stack_depth();
	if (!is_sound || has_failed(frame))
		return is_sound;
	if (find_kind(word, &kind))
		is_sound = add_move(walk, kind, json_field(frame, "from"), json_field(frame, "to"),
							json_field(frame, "value"));
	walk->path[walk->depth++] = 0;
	for (const Json *call = json_first(json_field(frame, "calls")); call && is_sound;
		 call = call->next)
	{
		is_sound = is_unfunded(call) || take_nested_frame(walk, call);
		walk->path[walk->depth - 1] += !is_unpaid_precompile(call);
	}
	walk->depth--;
	return is_sound;
}
/* NOLINTEND(misc-no-recursion) */

/* Older nodes do not name a trace's transaction. */
static bool
is_trace_of(const Json *trace, const Transaction *transaction)
{
	const Json *frame = json_field(trace, "result");
	Word from = address_from_json(json_field(frame, "from"));
	Word value = word_from_json(json_field(frame, "value"));

	if (json_field(trace, "txHash") != NULL)
		return frame != NULL && is_of(json_field(trace, "txHash"), transaction->hash);
	return memcmp(&from, &transaction->from, sizeof(Word)) == 0 &&
		   memcmp(value.bytes, transaction->value.bytes, ABI_WORD) == 0;
}

/* Returns why they cannot be used, or NULL. */
const char *
take_nested_traces(Contents *contents, const Json *traces, const uint8 *untraced)
{
	Walk walk = {.transaction = -1};

	for (const Json *trace = json_first(traces); trace != NULL; trace = trace->next)
	{
		if (!next_transaction(&walk, json_field(trace, "result")))
			return MALFORMED;
		if (walk.transaction >= contents->transaction_count ||
			!is_trace_of(trace, &contents->transactions[walk.transaction]))
			return LACKING;
		if (!take_nested_frame(&walk, walk.top))
			return MALFORMED;
	}
	return finish(contents, &walk, NIL, untraced);
}
