/*
 * rpc.c
 *	  Batches of JSON-RPC calls.
 *
 * Replies are matched to calls by id, in any order. Nodes refuse a batch that is
 * too large in several ways and seldom say what would fit, so any of those halves
 * the request, down to one call sent bare. It grows again more slowly each time.
 * A request that is throttled can be sent again, with the earlier answers kept.
 *
 * A batch may have a witness: a call that any healthy node answers. It is sent last in
 * each request, and alone where there is no room for it. An error that hits the witness
 * too is about the moment, and not about what was asked. So no error's words are read.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "node/censor.h"
#include "node/pool.h"
#include "node/rpc.h"

#define HTTP_OK 200
#define HTTP_BAD_REQUEST 400
#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_TOO_LARGE 413
#define HTTP_TOO_MANY_REQUESTS 429
#define HTTP_BAD_GATEWAY 502
#define HTTP_UNAVAILABLE 503

#define MAX_PATIENCE 256
#define MAX_RESUMES 3
#define LONGEST_COMPLAINT 65536

typedef enum ReplyKind
{
	REPLY_ANSWERS,
	REPLY_THROTTLED,
	REPLY_OTHER_JSON,
	REPLY_NOT_JSON,
	REPLY_TOO_LARGE
} ReplyKind;

RpcEndpoint *
rpc_endpoint(const Endpoint *endpoint, HttpDialect dialect, bool takes_batches)
{
	RpcEndpoint *node = palloc(sizeof(RpcEndpoint));
	int limit = takes_batches ? Min(endpoint->batch_size, pool_most_calls(endpoint)) : 1;

	pool_attach();
	*node = (RpcEndpoint){endpoint, dialect, .limit = limit, .max_limit = limit};
	return node;
}

/* It has one batch under way at a time. It lasts as long as the current memory context. */
RpcClient
rpc_open(RpcEndpoint *node)
{
	return (RpcClient){node, http_open(node->endpoint, node->dialect)};
}

List *
rpc_add(List *calls, const char *method, const char *params)
{
	RpcCall *call = palloc0(sizeof(RpcCall));

	call->method = method;
	call->params = params;
	return lappend(calls, call);
}

List *
rpc_add_optional(List *calls, const char *method, const char *params)
{
	calls = rpc_add(calls, method, params);
	((RpcCall *) llast(calls))->optional = true;
	return calls;
}

List *
rpc_add_for_arrays(List *calls, const char *method, const char *params)
{
	calls = rpc_add(calls, method, params);
	((RpcCall *) llast(calls))->reads_arrays = true;
	return calls;
}

static const char *
with_words(const char *failure, const char *words)
{
	return words ? psprintf("%s (%s)", failure, words) : failure;
}

const char *
rpc_call_failure(const RpcCall *call)
{
	if (call->failed)
		return with_words(
			psprintf("%s failed with JSON-RPC error %d", call->method, call->error_code),
			call->error_words);
	return psprintf("%s returned %s", call->method,
					call->result ? "a malformed result" : "null");
}

static void
forget_answer(RpcCall *call)
{
	*call = (RpcCall){call->method, call->params, call->optional, call->reads_arrays};
}

static bool
is_witness_alone(const RpcClient *client)
{
	return linitial(client->sent) == client->witness;
}

/* The copy of the witness in the request under way, or NULL. */
static RpcCall *
sent_witness(const RpcClient *client)
{
	return client->witness != NULL && list_length(client->sent) > 1 ? llast(client->sent)
																	: NULL;
}

/* The witness goes alone when no call is left. */
static List *
next_request(const RpcClient *client)
{
	int room = client->one_by_one ? 1 : client->node->limit;
	bool has_witness = client->witness != NULL && room > 1;
	int end = Min(client->answered + room - has_witness, list_length(client->calls));
	List *request = NIL;

	for (int i = client->answered; i < end; i++)
		request = lappend(request, list_nth(client->calls, i));
	if (request == NIL)
		return list_make1(client->witness);
	return has_witness ? rpc_add(request, client->witness->method, client->witness->params)
					   : request;
}

static void
post_next_calls(RpcClient *client)
{
	StringInfoData body;
	ListCell *cell;

	client->sent = next_request(client);
	initStringInfo(&body);
	foreach (cell, client->sent)
	{
		RpcCall *call = lfirst(cell);

		forget_answer(call);
		if (list_length(client->sent) > 1)
			appendStringInfoChar(&body, body.len == 0 ? '[' : ',');
		appendStringInfo(
			&body, "{\"jsonrpc\":\"2.0\",\"id\":%d,\"method\":\"%s\",\"params\":%s}",
			client->answered + foreach_current_index(cell) + 1, call->method, call->params);
	}
	if (list_length(client->sent) > 1)
		appendStringInfoChar(&body, ']');
	http_post(client->http, body.data,
			  client->most_bytes ? client->most_bytes - client->bytes : MAX_REPLY_BYTES,
			  pool_take_turn(client->node->endpoint, list_length(client->sent)));
	pfree(body.data);
}

static bool
has_optional_call(List *calls)
{
	ListCell *cell;

	foreach (cell, calls)
		if (((RpcCall *) lfirst(cell))->optional)
			return true;
	return false;
}

/* "witness" may be NULL. It is itself answered only if it had to go alone. */
void
rpc_send(RpcClient *client, List *calls, RpcCall *witness)
{
	RpcEndpoint *node = client->node;

	*client = (RpcClient){node,
						  client->http,
						  calls,
						  witness,
						  client->most_bytes,
						  .limit_before = node->limit,
						  .one_by_one = node->refuses_methods && has_optional_call(calls)};
	if (client->one_by_one)
		node->refuses_methods = false;
	post_next_calls(client);
}

/* Send the next request: after RPC_THROTTLED, the one that was refused. */
void
rpc_resume(RpcClient *client)
{
	client->failure = NULL;
	client->retry_after = 0;
	post_next_calls(client);
}

/* What an answer, or a gateway's complaint, says in words. NULL if nothing. */
static const char *
words_of(const RpcClient *client, const Json *answer)
{
	const Json *error = json_field(answer, "error");
	const Json *words = json_is(error, JSON_KIND_STRING)
							? error
							: json_field(error ? error : answer, "message");

	return words ? censored(words, http_secrets(client->http)) : NULL;
}

/* True if this answers a call that had no answer yet. */
static bool
take_answer(RpcClient *client, const Json *answer)
{
	const Json *error = json_field(answer, "error");
	int64 id = json_count(json_field(answer, "id"));
	int64 index = id - client->answered - 1;
	RpcCall *call;

	/* An error about a request as a whole has a null id. */
	if (error != NULL &&
		(list_length(client->sent) == 1 ||
		 (id < 0 && json_int(json_field(error, "code")) == HTTP_TOO_MANY_REQUESTS)))
		index = 0;
	if (index < 0 || index >= list_length(client->sent))
		return false;

	call = list_nth(client->sent, (int) index);
	if (call->answered)
		return false;
	call->answered = true;
	call->answer = answer;
	call->failed = error != NULL;
	call->error_code = json_int(json_field(error, "code"));
	call->error_words = error ? words_of(client, answer) : NULL;
	call->result = error ? NULL : json_field(answer, "result");
	call->witness = sent_witness(client);
	return true;
}

static int
match_answers(RpcClient *client, const Json *json)
{
	int count = 0;

	if (!json_is(json, JSON_KIND_ARRAY))
		return take_answer(client, json);
	for (const Json *answer = json->first; answer != NULL; answer = answer->next)
		count += take_answer(client, answer);
	return count;
}

static RpcProgress
fail(RpcClient *client, const char *failure)
{
	client->failure = failure;
	return RPC_FAILED;
}

static RpcProgress
fail_with_reply(RpcClient *client, const HttpReply *reply, const char *failure)
{
	bool too_large;
	const Json *json =
		reply->length > LONGEST_COMPLAINT
			? NULL
			: json_parse(reply->body, (int) reply->length, false, &too_large);

	return fail(
		client,
		with_words(failure, words_of(client, json_first(json) ? json_first(json) : json)));
}

static const char *
advice_for(const HttpReply *reply)
{
	if (reply->status == HTTP_FORBIDDEN && reply->length > 0 &&
		strstr(reply->body, "invalid host") != NULL)
		return ": add the URL's host name to the node's --http.vhosts";
	if (reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_FORBIDDEN)
		return ": check the credentials";
	return "";
}

static RpcProgress
fail_with_status(RpcClient *client, const HttpReply *reply)
{
	return fail_with_reply(client, reply,
						   psprintf("the node answered with HTTP status %ld%s",
									reply->status, advice_for(reply)));
}

/* To no fewer calls than "fewest". False if it cannot be. */
static bool
halve_request(RpcClient *client, int fewest)
{
	RpcEndpoint *node = client->node;
	int count = list_length(client->sent);

	if (count <= fewest)
		return false;
	node->successes = 0;
	node->last_refused = count;
	node->limit = Max(count / 2, fewest);
	node->most_served = Min(node->most_served, node->limit);
	node->patience = Min(2 * node->patience + 1, MAX_PATIENCE);
	return true;
}

/* A witness is parted from its calls only if the node takes no batch at all. */
static int
fewest_together(const RpcClient *client)
{
	return client->witness != NULL ? 2 : 1;
}

static void
note_served(RpcClient *client)
{
	RpcEndpoint *node = client->node;
	int count = list_length(client->sent);

	node->last_served = count;
	node->most_served = Max(node->most_served, count);

	/* This size succeeded, so the earlier refusal was no size limit. */
	if (count >= node->last_refused)
		node->patience = 0;
	if (count == node->limit && ++node->successes > node->patience)
	{
		node->successes = 0;
		node->limit = Min(2 * node->limit, node->max_limit);
	}
}

/* The node is saying "not now", so it is not asked again at once. */
static bool
is_turned_away(const HttpReply *reply)
{
	return reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_TOO_MANY_REQUESTS ||
		   reply->status >= HTTP_BAD_GATEWAY ||
		   (reply->status != HTTP_OK && reply->retry_after > 0);
}

static bool
is_throttled(const HttpReply *reply)
{
	return reply->failure == NULL &&
		   (reply->status == HTTP_TOO_MANY_REQUESTS || reply->status == HTTP_UNAVAILABLE);
}

/* Some providers refuse a batch with one error for each call. */
static bool
every_call_failed(const RpcClient *client)
{
	bool any_needed = false;
	ListCell *cell;

	foreach (cell, client->sent)
	{
		const RpcCall *call = lfirst(cell);

		if (!call->failed)
			return false;
		any_needed |= !call->optional;
	}
	return any_needed && list_length(client->sent) > 1;
}

/* Sent alone and refused, with or without an error: by a gateway that lists its methods. */
static bool
pass_over_refused_call(RpcClient *client, const HttpReply *reply)
{
	RpcCall *call = linitial(client->sent);

	if (list_length(client->sent) > 1 || !call->optional ||
		reply->status < HTTP_BAD_REQUEST)
		return false;
	call->answered = call->failed = true;

	/* So it was not the size of a batch that it refused. */
	if (!client->one_by_one)
		client->node->limit = client->node->max_limit;
	client->one_by_one = client->node->refuses_methods = true;
	return true;
}

static RpcProgress
move_on(RpcClient *client)
{
	const RpcCall *first = linitial(client->sent);
	const RpcCall *last;

	if (is_witness_alone(client))
		return RPC_DONE;
	if (client->answered == 0 && list_length(client->sent) == 1 && first->failed)
	{
		/* A first call that fails even alone was not refused for the batch's size. */
		client->node->limit = client->limit_before;
		client->answered = list_length(client->calls);
	}
	else
	{
		note_served(client);
		client->resumes = 0;
		client->answered += list_length(client->sent) - (sent_witness(client) != NULL);
	}
	if (client->answered < list_length(client->calls))
		return RPC_WAITING;

	last = llast(client->calls);
	return client->witness != NULL &&
				   (last->witness == NULL ||
					((RpcCall *) linitial(client->calls))->witness == NULL)
			   ? RPC_WAITING
			   : RPC_DONE;
}

/* The first call of the reply that was put off, rather than refused. NULL if none was. */
static const RpcCall *
throttled_call(RpcClient *client)
{
	const RpcCall *witness =
		is_witness_alone(client) ? client->witness : sent_witness(client);
	ListCell *cell;

	foreach (cell, client->sent)
		if (((RpcCall *) lfirst(cell))->error_code == HTTP_TOO_MANY_REQUESTS)
		{
			client->over_rate = true;
			return lfirst(cell);
		}
	if (witness != NULL && every_call_failed(client))
		return list_length(client->sent) <= client->node->most_served
				   ? linitial(client->sent)
				   : NULL;
	return witness != NULL && witness->failed ? witness : NULL;
}

/* The next request starts at that call. But answers are worth nothing without a witness. */
static void
keep_answers_before(RpcClient *client, const RpcCall *throttled)
{
	ListCell *cell;

	if (is_witness_alone(client))
		client->answered = 0;
	if (client->witness != NULL)
		return;
	foreach (cell, client->sent)
	{
		if (lfirst(cell) == throttled || !((RpcCall *) lfirst(cell))->answered)
			break;
		client->answered++;
		client->resumes = 0;
	}
}

static bool
reads_arrays(const RpcClient *client)
{
	ListCell *cell;

	foreach (cell, client->sent)
		if (((RpcCall *) lfirst(cell))->reads_arrays)
			return true;
	return false;
}

static char *
copy_of_body(const HttpReply *reply)
{
	return reply->length > 0
			   ? memcpy(palloc(reply->length + 1), reply->body, reply->length + 1)
			   : NULL;
}

/* If so, no other will take the place of its reply before the answers are read. */
static bool
is_last_request(const RpcClient *client)
{
	return sent_witness(client) != NULL &&
		   client->answered + list_length(client->sent) > list_length(client->calls) &&
		   (client->answered == 0 ||
			((RpcCall *) linitial(client->calls))->witness != NULL);
}

/* Take the answers in a reply, and keep its memory only if they will do. */
static ReplyKind
read_reply(RpcClient *client, const HttpReply *reply)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard JSON",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	const char *text = is_last_request(client) ? reply->body : copy_of_body(reply);
	const Json *json =
		json_parse(text, (int) reply->length, reads_arrays(client), &client->too_large);
	int answers = json ? match_answers(client, json) : 0;
	const RpcCall *throttled = throttled_call(client);
	ListCell *cell;

	MemoryContextSwitchTo(caller);
	if (throttled != NULL)
	{
		client->failure =
			client->over_rate
				? with_words("the node is throttling calls, with JSON-RPC error 429",
							 throttled->error_words)
				: rpc_call_failure(throttled);
		keep_answers_before(client, throttled);
		return REPLY_THROTTLED;
	}
	if (answers == list_length(client->sent) && !every_call_failed(client))
		return REPLY_ANSWERS;

	foreach (cell, client->sent)
		forget_answer(lfirst(cell));
	MemoryContextDelete(context);
	return client->too_large ? REPLY_TOO_LARGE : json ? REPLY_OTHER_JSON : REPLY_NOT_JSON;
}

static RpcProgress
take_reply(RpcClient *client, const HttpReply *reply)
{
	ReplyKind kind;

	client->retry_after = reply->retry_after;
	client->over_rate = reply->status == HTTP_TOO_MANY_REQUESTS;
	client->too_large = reply->oversized;
	if (reply->failure != NULL)
		return fail(client, pstrdup(reply->failure));
	if (is_turned_away(reply))
		return fail_with_status(client, reply);

	/* Bitcoin Core sends its errors with status 404 or 500. */
	kind = read_reply(client, reply);
	if (kind == REPLY_THROTTLED)
		return RPC_THROTTLED;
	if (pass_over_refused_call(client, reply) || kind == REPLY_ANSWERS)
	{
		client->bytes += reply->length;
		return move_on(client);
	}
	if (kind == REPLY_TOO_LARGE)
		return fail(client, "the node's reply holds too many values");

	if ((kind == REPLY_OTHER_JSON || reply->status == HTTP_TOO_LARGE ||
		 reply->status == HTTP_BAD_REQUEST) &&
		reply->retry_after == 0 &&
		halve_request(client, client->node->most_served > 1 ? fewest_together(client) : 1))
		return RPC_WAITING;
	if (reply->status != HTTP_OK)
		return fail_with_status(client, reply);
	return fail_with_reply(client, reply,
						   kind == REPLY_OTHER_JSON
							   ? "the node's reply does not answer the request"
							   : "the node's reply is not valid JSON");
}

/* Whatever the node called its refusal, it may have been for the request's size. */
static RpcProgress
take_failure(RpcClient *client, const HttpReply *reply)
{
	RpcEndpoint *node = client->node;
	bool again = node->last_served == 0;

	if (again || reply->oversized ||
		(list_length(client->sent) > node->last_served && !is_throttled(reply)))
		halve_request(client, node->most_served > 1 ? fewest_together(client) : 1);
	node->last_served = 0;
	return is_throttled(reply) ? RPC_THROTTLED : RPC_FAILED;
}

/* Call in the memory context in which the batch was sent. */
RpcProgress
rpc_poll(RpcClient *client)
{
	HttpReply *reply = http_reply(client->http);
	RpcProgress progress;

	if (reply == NULL)
		return RPC_WAITING;
	progress = take_reply(client, reply);
	if (progress == RPC_WAITING)
		post_next_calls(client);
	else if (progress == RPC_FAILED)
		progress = take_failure(client, reply);

	/* A request with more calls than the node allows in its period would never pass. */
	else if (progress == RPC_THROTTLED &&
			 client->resumes >= (client->witness ? 1 : MAX_RESUMES))
		halve_request(client, fewest_together(client));
	return progress == RPC_THROTTLED && client->resumes++ >= MAX_RESUMES ? RPC_FAILED
																		 : progress;
}
