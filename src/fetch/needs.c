/*
 * needs.c
 *	  What tables want of blocks, and the fewest calls that ask for their logs.
 *
 * A merged filter may match more logs than its parts do. That is harmless, since each table
 * tests every log itself.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"

#include "fetch/needs.h"

/* Each value takes a hash, and among more of them one nearly always seems to be there. */
#define MOST_TRIED_ON_A_BLOOM 256

/* A need that has yet to be asked for. Those with one key share their calls. */
typedef struct Member
{
	uint64 key;
	Need *need;
} Member;

int
compare_words(const void *one, const void *other)
{
	return memcmp(one, other, ABI_WORD);
}

void
append_hex_string(StringInfo json, const uint8 *bytes, size_t count)
{
	appendStringInfoString(json, "\"0x");
	enlargeStringInfo(json, (int) (2 * count));
	json->len += (int) hex_encode((const char *) bytes, count, json->data + json->len);
	appendStringInfoChar(json, '"');
}

void
filter_set_topics(LogFilter *filter, int place, Topics topics)
{
	qsort(topics.values, topics.count, ABI_WORD, compare_words);
	filter->topics[place] = topics;
	filter->topics_digest +=
		hash_combine(place, hash_bytes(topics.values[0], topics.count * ABI_WORD));
}

static bool
topic_is_listed(const LogFilter *filter, const Log *log, int64 height)
{
	static const uint8 padding[ABI_WORD - ABI_ADDRESS_BYTES] = {0};
	const uint8 *topic = log->topics[filter->list_topic];

	return filter->list_topic < log->topic_count &&
		   memcmp(topic, padding, sizeof(padding)) == 0 &&
		   addresses_contain(filter->list, topic + sizeof(padding), height);
}

/* The values that a topic may have. It has none if they are more than "most". */
static Topics
topics_at(const LogFilter *filter, int place, int most)
{
	Topics topics = filter->topics[place];
	ListCell *cell;

	if (topics.count > 0 || filter->list == NULL || place != filter->list_topic ||
		list_length(filter->list->in_order) > most)
		return topics;
	topics.values = palloc0((Size) list_length(filter->list->in_order) * ABI_WORD);
	foreach (cell, filter->list->in_order)
		memcpy(topics.values[topics.count++] + ABI_WORD - ABI_ADDRESS_BYTES,
			   ((Address *) lfirst(cell))->bytes, ABI_ADDRESS_BYTES);
	return topics;
}

static bool
can_match(const LogFilter *filter)
{
	return filter != NULL && (filter->list == NULL || filter->list->in_order != NIL);
}

bool
filter_matches(const LogFilter *filter, const Log *log, int64 height)
{
	for (int i = 0; i < ABI_MAX_TOPICS; i++)
		if (filter->topics[i].count > 0 &&
			(i >= log->topic_count ||
			 bsearch(log->topics[i], filter->topics[i].values, filter->topics[i].count,
					 ABI_WORD, compare_words) == NULL))
			return false;
	return height >= filter->from_height &&
		   (filter->addresses == NULL ||
			addresses_contain(filter->addresses, log->address, height)) &&
		   (filter->list == NULL || topic_is_listed(filter, log, height));
}

List *
needs_add(List *needs, const LogFilter *filter, const void *owner)
{
	Need *need = palloc(sizeof(Need));

	*need = (Need){filter, .owner = owner};
	return lappend(needs, need);
}

List *
needs_add_wish(List *needs, const PartsWish *wish, const void *owner)
{
	needs = needs_add(needs, NULL, owner);
	((Need *) llast(needs))->wish = wish;
	return needs;
}

static int
count_filters(List *needs)
{
	int count = 0;
	ListCell *cell;

	foreach (cell, needs)
		count += ((Need *) lfirst(cell))->filter != NULL;
	return count;
}

bool
needs_have_filter(List *needs)
{
	return count_filters(needs) > 0;
}

bool
needs_have_wish(List *needs)
{
	return count_filters(needs) < list_length(needs);
}

int
parts_of_every_block(List *needs, int64 height)
{
	int parts = 0;
	ListCell *cell;

	foreach (cell, needs)
	{
		const PartsWish *wish = ((Need *) lfirst(cell))->wish;

		if (wish != NULL && height >= wish->from_height)
			parts |= wish->of_every_block;
	}
	return parts;
}

int
parts_of_block(List *needs, const FetchedBlock *block)
{
	int parts = parts_of_every_block(needs, block->height);
	ListCell *cell;

	foreach (cell, needs)
	{
		const PartsWish *wish = ((Need *) lfirst(cell))->wish;

		if (wish != NULL && wish->of_block != NULL && block->height >= wish->from_height)
			parts |= wish->of_block(wish->arg, block);
	}
	return parts;
}

bool
needs_match(List *needs, const Log *log, int64 height)
{
	ListCell *cell;

	foreach (cell, needs)
		if (((Need *) lfirst(cell))->filter != NULL &&
			filter_matches(((Need *) lfirst(cell))->filter, log, height))
			return true;
	return false;
}

bool
block_is_needed(List *needs, const FetchedBlock *block)
{
	ListCell *cell;

	foreach (cell, block->logs)
		if (needs_match(needs, lfirst(cell), block->height))
			return true;
	return block->contents != NULL && parts_of_every_block(needs, block->height) != 0;
}

static bool
bloom_has_topic(const Bloom *bloom, Topics topics)
{
	bool has_one = topics.count == 0 || topics.count > MOST_TRIED_ON_A_BLOOM;

	for (int i = 0; i < topics.count && !has_one; i++)
		has_one = bloom_may_have(bloom, topics.values[i], ABI_WORD);
	return has_one;
}

static bool
filter_matches_bloom(const LogFilter *filter, const Bloom *bloom)
{
	ListCell *cell;

	for (int i = 0; i < ABI_MAX_TOPICS; i++)
		if (!bloom_has_topic(bloom, topics_at(filter, i, MOST_TRIED_ON_A_BLOOM)))
			return false;
	if (filter->addresses == NULL ||
		list_length(filter->addresses->in_order) > MOST_TRIED_ON_A_BLOOM)
		return true;
	foreach (cell, filter->addresses->in_order)
		if (bloom_may_have(bloom, ((Address *) lfirst(cell))->bytes, ABI_ADDRESS_BYTES))
			return true;
	return false;
}

/* False only if the bloom rules out every log that is needed. */
bool
needs_match_bloom(List *needs, const Bloom *bloom, int64 height)
{
	ListCell *cell;

	foreach (cell, needs)
	{
		const LogFilter *filter = ((Need *) lfirst(cell))->filter;

		if (can_match(filter) && height >= filter->from_height &&
			filter_matches_bloom(filter, bloom))
			return true;
	}
	return false;
}

Summary
needs_summary(List *needs, const FetchedBlock *block)
{
	Summary summary = {0};
	Keccak keccak = {0};
	ListCell *cell;

	foreach (cell, block->logs)
	{
		const Log *log = lfirst(cell);

		if (!needs_match(needs, log, block->height))
			continue;
		keccak_add(&keccak, &log->length, sizeof(log->length));
		keccak_add(&keccak, &log->topic_count,
				   offsetof(Log, topics) - offsetof(Log, topic_count) +
					   (size_t) log->topic_count * ABI_WORD);
		keccak_add(&keccak, log->data, log->length);
		summary.count++;
	}
	if (block->contents != NULL)
		contents_digest(block->contents, &keccak);
	foreach (cell, block->readings)
	{
		const Reading *reading = lfirst(cell);

		if (reading->answer != NULL && !reading->has_failed && !reading->at_head)
			keccak_add(&keccak, reading->answer, VARSIZE(reading->answer));
	}
	keccak_finish(&keccak, summary.digest);
	return summary;
}

/* A filter with no addresses counts as having one. */
static int
addresses_to_ask(const Need *need)
{
	const AddressSet *set;

	if (!can_match(need->filter))
		return 0;
	set = need->filter->addresses;
	return Max((set ? list_length(set->in_order) : 1) - need->asked, 0);
}

static uint64
key_of(const LogFilter *filter, Merging merging)
{
	uint64 topics = merging == MERGE_ADDRESSES ? filter->topics_digest : 0;

	if (merging == MERGE_ALL)
		return 0;
	for (int i = 0; i < ABI_MAX_TOPICS; i++)
		topics = 2 * topics + (filter->topics[i].count > 0 ||
							   (filter->list != NULL && filter->list_topic == i &&
								list_length(filter->list->in_order) <= MOST_IN_A_CALL));
	return 2 * topics + (filter->addresses != NULL);
}

static bool
names_addresses(const Member *member)
{
	return member->key % 2 == 1;
}

static int
compare_members(const void *first, const void *second)
{
	const Member *one = first;
	const Member *other = second;
	uint32 ones;
	uint32 others;

	if (one->key != other->key || !names_addresses(one))
		return (one->key > other->key) - (one->key < other->key);
	ones = one->need->filter->addresses->digest;
	others = other->need->filter->addresses->digest;
	return (ones > others) - (ones < others);
}

/* By their keys, and then by their addresses. One with no need marks the end. */
static Member *
members_of(List *needs, Merging merging)
{
	Member *members = palloc0((list_length(needs) + 1) * sizeof(Member));
	int count = 0;
	ListCell *cell;

	foreach (cell, needs)
	{
		Need *need = lfirst(cell);

		if (addresses_to_ask(need) > 0)
			members[count++] = (Member){key_of(need->filter, merging), need};
	}
	qsort(members, count, sizeof(Member), compare_members);
	return members;
}

static const Member *
end_of_group(const Member *first)
{
	const Member *end = first;

	while (end->need != NULL && end->key == first->key)
		end++;
	return end;
}

/* An estimate, which reads no address. */
CallCount
needs_count_calls(List *needs, Merging merging, int most_addresses)
{
	CallCount count = {0};
	const Member *end;

	for (const Member *first = members_of(needs, merging); first->need; first = end)
	{
		int addresses = 0;

		end = end_of_group(first);
		for (const Member *member = first; member < end && names_addresses(first); member++)
			if (member == first || compare_members(member - 1, member) != 0)
				addresses += addresses_to_ask(member->need);
		for (const Member *member = first; member < end; member++)
		{
			const AddressSet *list = member->need->filter->list;

			if (list != NULL && list_length(list->in_order) <= most_addresses)
				count.most_addresses =
					Max(count.most_addresses, list_length(list->in_order));
		}
		count.calls += Max((addresses + most_addresses - 1) / most_addresses, 1);
		count.most_addresses = Max(count.most_addresses, Min(addresses, most_addresses));
	}
	return count;
}

/* It has no values if any of the group's filters has none, or they are too many to send. */
static Topics
merged_topics(const Member *first, const Member *end, int place, int most_listed)
{
	Topics *own = palloc((end - first) * sizeof(Topics));
	Topics all = {NULL, 0};
	int distinct = 0;

	for (const Member *member = first; member < end; member++)
	{
		Topics *topics = &own[member - first];

		*topics = topics_at(member->need->filter, place, most_listed);
		if (topics->count == 0 || topics->count > MOST_IN_A_CALL)
			return (Topics){NULL, 0};
		all.count += topics->count;
	}
	all = (Topics){palloc((Size) all.count * ABI_WORD), 0};
	for (const Member *member = first; member < end; member++)
	{
		const Topics *topics = &own[member - first];

		memcpy(all.values + all.count, topics->values, (size_t) topics->count * ABI_WORD);
		all.count += topics->count;
	}
	qsort(all.values, all.count, ABI_WORD, compare_words);
	for (int i = 0; i < all.count; i++)
		if (distinct == 0 || compare_words(all.values[distinct - 1], all.values[i]) != 0)
			memmove(all.values[distinct++], all.values[i], ABI_WORD);
	return (Topics){all.values, distinct > MOST_IN_A_CALL ? 0 : distinct};
}

static void
append_values(StringInfo json, Topics topics)
{
	if (topics.count == 0)
		appendStringInfoString(json, "null");
	for (int i = 0; i < topics.count; i++)
	{
		if (topics.count > 1)
			appendStringInfoChar(json, i == 0 ? '[' : ',');
		append_hex_string(json, topics.values[i], ABI_WORD);
	}
	if (topics.count > 1)
		appendStringInfoChar(json, ']');
}

static char *
topics_as_json(const Member *first, const Member *end, int most_listed)
{
	Topics topics[ABI_MAX_TOPICS];
	int count = 0;
	StringInfoData json;

	for (int i = 0; i < ABI_MAX_TOPICS; i++)
	{
		topics[i] = merged_topics(first, end, i, most_listed);
		count = topics[i].count > 0 ? i + 1 : count;
	}
	initStringInfo(&json);
	appendStringInfoString(&json, "\"topics\":[");
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			appendStringInfoChar(&json, ',');
		append_values(&json, topics[i]);
	}
	appendStringInfoChar(&json, ']');
	return json.data;
}

/* Those that have yet to be asked for, and that count at or below a height. */
static List *
merged_addresses(const Member *first, const Member *end, int64 to)
{
	AddressSet *all = addresses_create();

	for (const Member *member = first; member < end; member++)
	{
		ListCell *cell;

		for_each_from(cell, member->need->filter->addresses->in_order,
					  member->need->asked) if (((Address *) lfirst(cell))->since <= to)
			addresses_add(all, ((Address *) lfirst(cell))->bytes, 0);
	}
	return all->in_order;
}

static List *
add_filters(List *filters, const char *topics, List *addresses, int most_addresses)
{
	for (int next = 0; next < list_length(addresses);)
	{
		StringInfoData json;

		initStringInfo(&json);
		appendStringInfo(&json, "%s,\"address\":", topics);
		for (int named = 0; named < most_addresses && next < list_length(addresses);
			 named++)
		{
			appendStringInfoChar(&json, named == 0 ? '[' : ',');
			append_hex_string(&json, ((Address *) list_nth(addresses, next++))->bytes,
							  ABI_ADDRESS_BYTES);
		}
		appendStringInfoChar(&json, ']');
		filters = lappend(filters, json.data);
	}
	return filters;
}

/*
 * The members of eth_getLogs' filter other than its blocks, once for each call that it
 * takes to ask for what has not been asked for yet. From now on, it has been.
 */
List *
needs_as_filters(List *needs, Merging merging, int most_addresses, int64 to)
{
	List *filters = NIL;
	const Member *end;

	for (const Member *first = members_of(needs, merging); first->need; first = end)
	{
		char *topics;

		end = end_of_group(first);
		topics = topics_as_json(first, end, most_addresses);
		filters = names_addresses(first)
					  ? add_filters(filters, topics, merged_addresses(first, end, to),
									most_addresses)
					  : lappend(filters, topics);
		for (const Member *member = first; member < end; member++)
			member->need->asked = names_addresses(first) && member->need->filter->grows
									  ? member->need->asked + addresses_to_ask(member->need)
									  : INT_MAX;
	}
	return filters;
}
