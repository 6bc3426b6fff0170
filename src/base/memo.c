/*
 * memo.c
 *	  Answers that depend only on how tables are defined, kept until any definition changes.
 *
 * Some take a look at each of a thousand partitions, and are wanted in every reorg.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/invalidation.h"
#include "base/memo.h"

typedef struct MemoKey
{
	Question question;
	int64 key;
} MemoKey;

typedef struct Memo
{
	MemoKey asked;
	void *answer;
} Memo;

static MemoryContext context = NULL;
static HTAB *memos = NULL;
static uint64 changes = 0;

static void
forget_answers(Datum arg, Oid relid)
{
	memos = NULL;
	changes++;
}

void
memo_init(void)
{
	context =
		AllocSetContextCreate(TopMemoryContext, "reorg_guard memos", ALLOCSET_SMALL_SIZES);
	on_relation_change(forget_answers);
}

static void
remember(const MemoKey *asked, const void *answer)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	HASHCTL control = {
		.keysize = sizeof(MemoKey), .entrysize = sizeof(Memo), .hcxt = context};
	void *copy;

	if (memos == NULL)
	{
		MemoryContextReset(context);
		memos = hash_create("reorg_guard memos", 16, &control,
							HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	copy = copyObjectImpl(answer);
	((Memo *) hash_search(memos, asked, HASH_ENTER, NULL))->answer = copy;
	MemoryContextSwitchTo(caller);
}

/* "key" tells this subject from the question's others. The answer is the caller's own. */
void *
memo_ask(Question question, int64 key, const void *subject)
{
	MemoKey asked = {question, key};
	const Memo *memo = memos ? hash_search(memos, &asked, HASH_FIND, NULL) : NULL;
	uint64 changes_before = changes;
	void *answer;

	if (memo != NULL)
		return copyObjectImpl(memo->answer);
	answer = question(subject);
	if (changes == changes_before)
		remember(&asked, answer);
	return answer;
}
