/*
 * rpc.c
 *	  Batches of JSON-RPC calls.
 *
 * Replies are matched to calls by id, in any order. Nodes refuse a batch that is
 * too large in several ways and seldom say what would fit, so any of those halves
 * the request, down to one call sent bare. It grows again more slowly each time.
 * A request that is throttled can be sent again, with the earlier answers kept.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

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

typedef enum ReplyKind
{
	REPLY_ANSWERS,
	REPLY_THROTTLED,
	REPLY_OTHER_JSON,
	REPLY_NOT_JSON,
	REPLY_TOO_LARGE
} ReplyKind;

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

/* An error's message may quote the API key, so only its code is shown. */
const char *
rpc_call_failure(const RpcCall *call)
{
	if (call->failed)
		return psprintf("%s failed with JSON-RPC error %d", call->method, call->error_code);
	return psprintf("%s returned %s", call->method,
					call->result ? "a malformed result" : "null");
}

static void
post_next_calls(RpcClient *client)
{
	StringInfoData body;
	bool bare;

	client->sent_count = Min(client->limit, list_length(client->calls) - client->sent_from);
	if (client->one_by_one)
		client->sent_count = 1;
	bare = client->sent_count == 1;

	initStringInfo(&body);
	for (int i = client->sent_from; i < client->sent_from + client->sent_count; i++)
	{
		RpcCall *call = list_nth(client->calls, i);

		call->answered = call->failed = false;
		if (!bare)
			appendStringInfoChar(&body, i == client->sent_from ? '[' : ',');
		appendStringInfo(&body,
						 "{\"jsonrpc\":\"2.0\",\"id\":%d,\"method\":\"%s\",\"params\":%s}",
						 i + 1, call->method, call->params);
	}
	if (!bare)
		appendStringInfoChar(&body, ']');
	http_post(client->http, body.data,
			  client->most_bytes ? client->most_bytes - client->bytes : MAX_REPLY_BYTES);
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

void
rpc_send(RpcClient *client, List *calls)
{
	client->calls = calls;
	client->limit_before = client->limit;
	client->one_by_one = client->refuses_methods && has_optional_call(calls);
	if (client->one_by_one)
		client->refuses_methods = false;
	client->sent_from = 0;
	client->resumes = 0;
	client->bytes = 0;
	rpc_resume(client);
}

/* Send the next request: after RPC_THROTTLED, the one that was refused. */
void
rpc_resume(RpcClient *client)
{
	client->failure = NULL;
	client->retry_after = 0;
	post_next_calls(client);
}

/* True if this answers a call that had no answer yet. */
static bool
take_answer(RpcClient *client, const Json *answer)
{
	const Json *error = json_field(answer, "error");
	int64 index = json_count(json_field(answer, "id")) - 1;
	RpcCall *call;

	/* An error about a request as a whole has a null id. */
	if (error != NULL &&
		(client->sent_count == 1 ||
		 (index < 0 && json_int(json_field(error, "code")) == HTTP_TOO_MANY_REQUESTS)))
		index = client->sent_from;
	if (index < client->sent_from || index >= client->sent_from + client->sent_count)
		return false;

	call = list_nth(client->calls, (int) index);
	if (call->answered)
		return false;
	call->answered = true;
	call->answer = answer;
	call->failed = error != NULL;
	call->error_code = json_int(json_field(error, "code"));
	call->result = error ? NULL : json_field(answer, "result");
	return true;
}

static int
take_answers(RpcClient *client, const Json *json)
{
	int count = 0;

	if (!json_is(json, JSON_TOKEN_ARRAY_START))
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
	return fail(client, psprintf("the node answered with HTTP status %ld%s", reply->status,
								 advice_for(reply)));
}

static bool
halve_request(RpcClient *client)
{
	if (client->sent_count == 1)
		return false;
	client->successes = 0;
	client->last_refused = client->sent_count;
	client->limit = client->sent_count / 2;
	client->patience = Min(2 * client->patience + 1, MAX_PATIENCE);
	return true;
}

static void
note_served(RpcClient *client)
{
	client->last_served = client->sent_count;
	client->resumes = 0;

	/* Then that refusal was not for the size. */
	if (client->sent_count >= client->last_refused)
		client->patience = 0;
	if (client->sent_count == client->limit && ++client->successes > client->patience)
	{
		client->successes = 0;
		client->limit = Min(2 * client->limit, client->max_limit);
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

	for (int i = client->sent_from; i < client->sent_from + client->sent_count; i++)
	{
		const RpcCall *call = list_nth(client->calls, i);

		if (!call->failed)
			return false;
		any_needed |= !call->optional;
	}
	return any_needed && client->sent_count > 1;
}

/* Sent alone and refused, with or without an error: by a gateway that lists its methods. */
static bool
pass_over_refused_call(RpcClient *client, const HttpReply *reply)
{
	RpcCall *call = list_nth(client->calls, client->sent_from);

	if (client->sent_count > 1 || !call->optional || reply->status < HTTP_BAD_REQUEST)
		return false;
	if (!call->answered)
		call->error_code = 0;
	call->answered = call->failed = true;

	/* So it was not the size of a batch that it refused. */
	if (!client->one_by_one)
		client->limit = client->max_limit;
	client->one_by_one = client->refuses_methods = true;
	return true;
}

static RpcProgress
move_on(RpcClient *client)
{
	/* A first call that fails even alone was not refused for the batch's size. */
	if (client->sent_from == 0 && client->sent_count == 1 &&
		((RpcCall *) linitial(client->calls))->failed)
	{
		client->limit = client->limit_before;
		return RPC_DONE;
	}
	note_served(client);
	client->sent_from += client->sent_count;
	return client->sent_from == list_length(client->calls) ? RPC_DONE : RPC_WAITING;
}

static void
forget_answers(RpcClient *client, int from)
{
	for (int i = from; i < client->sent_from + client->sent_count; i++)
	{
		RpcCall *call = list_nth(client->calls, i);

		call->answered = call->failed = false;
		call->answer = call->result = NULL;
	}
}

/* A provider may put its 429 in the calls. The next request starts at the first of them. */
static bool
stop_at_throttled_call(RpcClient *client)
{
	int served = client->sent_from;

	for (int i = client->sent_from; i < client->sent_from + client->sent_count; i++)
	{
		const RpcCall *call = list_nth(client->calls, i);

		if (call->failed && call->error_code == HTTP_TOO_MANY_REQUESTS)
		{
			forget_answers(client, served);
			if (served > client->sent_from)
				client->resumes = 0;
			client->sent_from = served;
			return true;
		}
		served += call->answered && served == i;
	}
	return false;
}

static bool
reads_arrays(const RpcClient *client)
{
	for (int i = client->sent_from; i < client->sent_from + client->sent_count; i++)
		if (((RpcCall *) list_nth(client->calls, i))->reads_arrays)
			return true;
	return false;
}

/* Take the answers in a reply, and keep its memory only if they will do. */
static ReplyKind
read_reply(RpcClient *client, const HttpReply *reply)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "reorg_guard JSON",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	bool too_large = false;
	const Json *json =
		json_parse(reply->body, (int) reply->length, reads_arrays(client), &too_large);
	int answers = json ? take_answers(client, json) : 0;

	MemoryContextSwitchTo(caller);
	if (stop_at_throttled_call(client))
		return REPLY_THROTTLED;
	if (answers == client->sent_count && !every_call_failed(client))
		return REPLY_ANSWERS;

	forget_answers(client, client->sent_from);
	MemoryContextDelete(context);
	return too_large ? REPLY_TOO_LARGE : json ? REPLY_OTHER_JSON : REPLY_NOT_JSON;
}

static RpcProgress
take_reply(RpcClient *client, const HttpReply *reply)
{
	ReplyKind kind;

	client->retry_after = reply->retry_after;
	client->over_rate = reply->status == HTTP_TOO_MANY_REQUESTS;
	if (reply->failure != NULL)
		return fail(client, pstrdup(reply->failure));
	if (is_turned_away(reply))
		return fail_with_status(client, reply);

	/* Bitcoin Core sends its errors with status 404 or 500. */
	kind = read_reply(client, reply);
	if (kind == REPLY_THROTTLED)
	{
		client->failure = "the node is throttling calls, with JSON-RPC error 429";
		client->over_rate = true;
		return RPC_THROTTLED;
	}
	if (pass_over_refused_call(client, reply) || kind == REPLY_ANSWERS)
	{
		client->bytes += reply->length;
		return move_on(client);
	}
	if (kind == REPLY_TOO_LARGE)
		return fail(client, "the node's reply holds too many values");

	if ((kind == REPLY_OTHER_JSON || reply->status == HTTP_TOO_LARGE ||
		 reply->status == HTTP_BAD_REQUEST) &&
		reply->retry_after == 0 && halve_request(client))
		return RPC_WAITING;
	if (reply->status != HTTP_OK)
		return fail_with_status(client, reply);
	return fail(client, kind == REPLY_OTHER_JSON
							? "the node's reply does not answer the request"
							: "the node's reply is not valid JSON");
}

/* Whatever the node called its refusal, it may have been for the request's size. */
static RpcProgress
take_failure(RpcClient *client, const HttpReply *reply)
{
	bool again = client->last_served == 0;

	if (again || reply->oversized ||
		(client->sent_count > client->last_served && !is_throttled(reply)))
		halve_request(client);
	client->last_served = 0;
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
	return progress == RPC_THROTTLED && client->resumes++ >= MAX_RESUMES ? RPC_FAILED
																		 : progress;
}
