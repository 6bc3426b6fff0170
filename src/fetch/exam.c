/*
 * exam.c
 *	  Find out which logs one block really has.
 *
 * After its header, it asks for each of these only if the one before gave nothing:
 *
 *     all its receipts -> each receipt -> all its logs
 *
 * The last tells a node that has no receipts from one that has lost the block.
 */
#include "postgres.h"

#include "fetch/exam.h"
#include "fetch/needs.h"
#include "node/protocol/common.h"
#include "proof/receipts.h"
#include "proof/transactions.h"

#define FEW_TRANSACTIONS 8

/* As a number of transactions. */
#define WEIGHT_OF_A_HEADER 10
#define WEIGHT_IF_UNKNOWN 1000

/* "header" is the recorded one, or NULL. */
Exam *
exam_create(int64 height, Header *header)
{
	Exam *exam = palloc(sizeof(Exam));

	*exam = (Exam){height, STAGE_HEADER, STAGE_IDLE, header};
	return exam;
}

static void
conclude(Exam *exam, Finding finding, const char *why)
{
	exam->stage = STAGE_DONE;
	exam->finding = finding;
	exam->why = why;
}

bool
exam_is_asking(const Exam *exam)
{
	return exam->stage != STAGE_IDLE && exam->stage != STAGE_DONE;
}

/* Whether the header's bloom says that the block has logs. */
bool
exam_shows_logs(const Exam *exam)
{
	return exam->commitment.transactions != 0 &&
		   bloom_says_anything(&exam->commitment.bloom);
}

/* How large the next answers will be. */
int
exam_weight(const Exam *exam)
{
	if (exam->stage == STAGE_HEADER || exam->stage == STAGE_LIST)
		return WEIGHT_OF_A_HEADER;
	return exam->commitment.transactions > 0 ? exam->commitment.transactions
											 : WEIGHT_IF_UNKNOWN;
}

static void
go_to(Exam *exam, Stage stage)
{
	int transactions = exam->commitment.transactions;

	if (stage == STAGE_LIST && exam->transactions != NULL)
		stage = STAGE_FIRST_RECEIPT;
	if ((stage == STAGE_LIST || stage == STAGE_FIRST_RECEIPT) && transactions <= 0)
		stage = STAGE_ALL_LOGS;
	if (stage == STAGE_FIRST_RECEIPT && transactions <= FEW_TRANSACTIONS)
		stage = STAGE_EACH_RECEIPT;
	exam->stage = stage;
	if (stage == STAGE_ALL_LOGS && !exam_shows_logs(exam))
		conclude(exam, FOUND_NO_RECEIPTS, exam->why);
}

/* Unless it insists, it does without the receipts of a source that has lately had none. */
void
exam_begin(Exam *exam, const Source *source, bool insists)
{
	Stage first = insists || !is_backing_off(&source->without_receipts) ? STAGE_RECEIPTS
																		: STAGE_ALL_LOGS;

	if (exam->stage == STAGE_HEADER)
		exam->after_header = first;
	else if (exam->stage == STAGE_IDLE)
		go_to(exam, first);
}

static ReceiptsVerdict
prove(Exam *exam, const Json *receipts)
{
	uint8 *scratch = palloc(receipts_scratch_bytes(receipts));
	Covered covered;
	ReceiptsVerdict verdict =
		receipts_prove(&exam->commitment, receipts, scratch, &covered);

	pfree(scratch);
	exam->has_outsiders = verdict == RECEIPTS_PROVED &&
						  covered.end - covered.first < exam->commitment.transactions;
	return verdict;
}

/* Once its commitment is filled in. A block with no transactions needs nothing more. */
void
exam_set_commitment(Exam *exam, Rules *rules)
{
	const Commitment *commitment = &exam->commitment;

	rules_note_header(rules, commitment, exam->height);
	if (!rules_allow_header(rules, commitment, exam->height))
		conclude(exam, FOUND_DISPROVED, "its header does not reproduce its hash");
	else if (commitment->transactions == 0 && prove(exam, NULL) == RECEIPTS_PROVED &&
			 (commitment->hash_matches || rules_are_known(rules)))
		conclude(exam, FOUND_PROVED, NULL);
	else
		go_to(exam, exam->stage == STAGE_LIST ? STAGE_FIRST_RECEIPT : exam->after_header);
}

/* Of a recorded block, where headers have nothing to add. */
void
exam_do_without_commitment(Exam *exam)
{
	List *blocks = NIL;
	const FetchedBlock *block = block_of_header(&blocks, exam->header);

	if (block == NULL)
		return;
	memcpy(exam->commitment.hash, block->hash, ABI_WORD);
	exam->commitment.transactions = NO_TRANSACTION_LIST;
	exam->stage = STAGE_IDLE;
}

static List *
add_call_by_hash(List *calls, const char *method, const uint8 *hash)
{
	StringInfoData params;

	initStringInfo(&params);
	appendStringInfoChar(&params, '[');
	append_hex_string(&params, hash, ABI_WORD);
	appendStringInfoChar(&params, ']');
	calls = rpc_add_optional(calls, method, params.data);
	((RpcCall *) llast(calls))->reads_arrays = true;
	return calls;
}

static int
lacking_parts(const Exam *exam)
{
	return exam->wanted & ~exam->contents.parts;
}

/* By number, so that it must be canonical. */
List *
exam_add_block_call(const Exam *exam, List *calls)
{
	return rpc_add_for_arrays(
		calls, "eth_getBlockByNumber",
		psprintf("[\"0x%llx\",%s]", (unsigned long long) exam->height,
				 lacking_parts(exam) & PART_TRANSACTIONS ? "true" : "false"));
}

/* The calls of an exam's present stage. */
List *
exam_calls(const Exam *exam)
{
	unsigned long long height = exam->height;
	List *calls = NIL;

	if (exam->stage == STAGE_HEADER || exam->stage == STAGE_LIST)
		return exam_add_block_call(exam, NIL);
	if (exam->stage == STAGE_RECEIPTS)
		return add_call_by_hash(NIL, "eth_getBlockReceipts", exam->commitment.hash);
	if (exam->stage == STAGE_ALL_LOGS)
		return rpc_add_for_arrays(
			NIL, "eth_getLogs",
			psprintf("[{\"fromBlock\":\"0x%llx\",\"toBlock\":\"0x%llx\"}]", height,
					 height));
	for (int i = 0;
		 i < (exam->stage == STAGE_EACH_RECEIPT ? exam->commitment.transactions : 1); i++)
		calls = add_call_by_hash(calls, "eth_getTransactionReceipt", exam->transactions[i]);
	return calls;
}

static bool
is_another(Exam *exam, const Header *header)
{
	exam->is_of_other_branch =
		exam->header != NULL && !keys_equal(header->hash.key, exam->header->hash.key);
	return exam->is_of_other_branch;
}

static const char *
take_contents(Exam *exam, const Json *block, const Commitment *commitment,
			  const Rules *rules)
{
	bool is_whole = lacking_parts(exam) & PART_TRANSACTIONS;

	if (!(lacking_parts(exam) & (PART_HEADER | PART_TRANSACTIONS)))
		return NULL;
	if (commitment->transactions == LOST_TRANSACTION_LIST)
		return psprintf("it no longer has the transactions of block %lld",
						(long long) exam->height);
	if (!rules_allow_header(rules, commitment, exam->height))
		conclude(exam, FOUND_DISPROVED, "its header does not reproduce its hash");
	else if (is_whole && rules_demand_transactions(rules, commitment) &&
			 transactions_contradict_root(block, palloc(transactions_scratch_bytes(block))))
		conclude(exam, FOUND_DISPROVED,
				 "its transactions do not reproduce its transactionsRoot");
	else if (lacking_parts(exam) & PART_WITHDRAWALS &&
			 rules_demand_transactions(rules, commitment) &&
			 withdrawals_contradict_root(block))
		conclude(exam, FOUND_DISPROVED,
				 "its withdrawals do not reproduce its withdrawalsRoot");
	exam->is_judged &= exam->finding != FOUND_DISPROVED;
	if (!contents_take_block(&exam->contents, block, lacking_parts(exam)))
		return psprintf("the node gave a malformed transaction of block %lld",
						(long long) exam->height);
	if (!rules_pay_withdrawals_in_coin(rules))
		exam->contents.withdrawals = NIL;
	if (is_whole && rules_mint_by_rewards(rules) && exam->height > 0)
		exam->contents.parts &= ~PART_TRACES;
	return NULL;
}

/* As exam_take(), for the answer to exam_add_block_call() once it has its header. */
const char *
exam_take_contents(Exam *exam, const RpcCall *call, Rules *rules)
{
	const Header *header = answered_block(call, exam->height);
	Commitment commitment;

	if (header == NULL)
		return rpc_call_failure(call);
	if (is_another(exam, header))
		return OTHER_BRANCH;
	commitment_read(&commitment, call->result);
	return take_contents(exam, call->result, &commitment, rules);
}

static const char *
take_header(Exam *exam, const RpcCall *call, Rules *rules)
{
	Header *header = answered_block(call, exam->height);
	const Json *transaction = json_first(json_field(call->result, "transactions"));

	if (says_null(call) && exam->header == NULL && !rules_are_known(rules) && call->witness)
	{
		conclude(exam, FOUND_NO_BLOCK, NULL);
		return NULL;
	}
	if (header == NULL)
		return rpc_call_failure(call);
	if (is_another(exam, header))
		return OTHER_BRANCH;
	exam->header = exam->header ? exam->header : header;
	commitment_read(&exam->commitment, call->result);
	exam->transactions = palloc((Size) Max(exam->commitment.transactions, 0) * ABI_WORD);
	for (int i = 0; i < exam->commitment.transactions; i++, transaction = transaction->next)
		(void) transaction_hash(transaction, exam->transactions[i]);
	exam_set_commitment(exam, rules);
	return take_contents(exam, call->result, &exam->commitment, rules);
}

/* False if one is malformed, or of another block. */
static bool
add_logs(Exam *exam, const Json *logs)
{
	for (const Json *json = json_first(logs); json != NULL; json = json->next)
	{
		Log *log = log_from_json(json);
		uint8 hash[ABI_WORD];

		if (log == NULL || !json_bytes(json_field(json, "blockHash"), hash, ABI_WORD) ||
			memcmp(hash, exam->commitment.hash, ABI_WORD) != 0)
			return false;
		exam->logs = lappend(exam->logs, log);
	}
	return true;
}

static void
take_unproved(Exam *exam, const Json *receipts, Finding finding)
{
	bool are_sound = true;

	for (const Json *receipt = receipts; receipt && are_sound; receipt = receipt->next)
		are_sound = add_logs(exam, json_field(receipt, "logs"));
	exam->logs = are_sound ? exam->logs : NIL;
	if (are_sound && exam->keeps_receipts)
		contents_take_receipts(&exam->contents, receipts, NIL, false);
	conclude(exam, finding, "its receipts do not reproduce its receiptsRoot");
}

static void
take_receipts(Exam *exam, const Json *receipts, Rules *rules, Source *source)
{
	const Commitment *commitment = &exam->commitment;
	ReceiptsVerdict verdict = prove(exam, receipts);

	if (verdict == RECEIPTS_OF_OTHERS && exam->stage == STAGE_RECEIPTS &&
		commitment->transactions > 0)
	{
		exam->why = "its receipts are not those of its transactions";
		go_to(exam, STAGE_LIST);
		return;
	}
	source_note_receipts(source);
	if (verdict == RECEIPTS_PROVED && receipts == NULL)
		conclude(exam, FOUND_UNPROVABLE, NULL);
	else if (verdict == RECEIPTS_PROVED && logs_of_proved(receipts, &exam->logs))
	{
		rules_note_proof(rules, commitment, exam->height, exam->logs, exam->has_outsiders);
		if (exam->keeps_receipts)
			contents_take_receipts(&exam->contents, receipts, exam->logs, true);
		conclude(exam, FOUND_PROVED, NULL);
	}
	else if (verdict == RECEIPTS_PROVED)
		conclude(exam, FOUND_DISPROVED, "its receipts have a malformed log");
	else if (verdict == RECEIPTS_UNPROVABLE && commitment->has_root)
		take_unproved(exam, receipts, FOUND_UNPROVABLE);
	else if (rules_demand_proof(rules, commitment, exam->height))
		conclude(exam, FOUND_DISPROVED, "its receipts do not reproduce its receiptsRoot");
	else
	{
		rules_note_mismatch(rules, commitment);
		take_unproved(exam, receipts,
					  rules_are_known(rules) ? FOUND_UNPROVABLE : FOUND_MISMATCH);
	}
}

static void
take_all_receipts(Exam *exam, const RpcCall *call, Rules *rules, Source *source)
{
	if (json_first(call->result) != NULL ||
		(json_is(call->result, JSON_KIND_ARRAY) && exam->commitment.transactions == 0))
	{
		take_receipts(exam, call->result->first, rules, source);
		return;
	}
	exam->why = call->failed ? rpc_call_failure(call) : "the node gave no receipts";
	exam->lacks_method = call->error_code == RPC_METHOD_NOT_FOUND;
	go_to(exam, STAGE_LIST);
}

static void
take_single_receipts(Exam *exam, List *calls, Rules *rules, Source *source)
{
	Json *receipts = palloc(list_length(calls) * sizeof(Json));
	int count = 0;

	for (; count < list_length(calls); count++)
	{
		const RpcCall *call = list_nth(calls, count);

		if (!json_is(call->result, JSON_KIND_OBJECT))
			break;
		receipts[count] = *call->result;
		receipts[count].next = count + 1 < list_length(calls) ? &receipts[count + 1] : NULL;
	}
	if (count < list_length(calls))
	{
		exam->lacks_method &=
			((RpcCall *) list_nth(calls, count))->error_code == RPC_METHOD_NOT_FOUND;
		go_to(exam, STAGE_ALL_LOGS);
	}
	else if (exam->stage == STAGE_FIRST_RECEIPT)
		go_to(exam, STAGE_EACH_RECEIPT);
	else
		take_receipts(exam, receipts, rules, source);
	pfree(receipts);
}

/* Many nodes refuse a filter for all logs, so a refusal tells nothing. */
static const char *
take_all_logs(Exam *exam, const RpcCall *call)
{
	if (!add_logs(exam, call->result))
		return "the node gave a malformed log, or one of another block";
	conclude(exam, exam->logs == NIL && !call->failed ? FOUND_LACKING : FOUND_NO_RECEIPTS,
			 exam->why);
	return NULL;
}

/* The answers to exam_calls(). Returns why they cannot be used, or NULL. */
const char *
exam_take(Exam *exam, List *calls, Rules *rules, Source *source)
{
	if (exam->stage == STAGE_HEADER || exam->stage == STAGE_LIST)
		return take_header(exam, linitial(calls), rules);
	if (exam->stage == STAGE_ALL_LOGS)
		return take_all_logs(exam, linitial(calls));
	if (exam->stage == STAGE_RECEIPTS)
		take_all_receipts(exam, linitial(calls), rules, source);
	else
		take_single_receipts(exam, calls, rules, source);
	return NULL;
}
