/*
 * rpc.c
 *	  Batches of JSON-RPC calls.
 *
 * Replies are matched to calls by id, in any order. Nodes refuse a batch that is
 * too large in several ways and seldom say what would fit, so any of those halves
 * the request, down to one call sent bare.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "rpc.h"

#define HTTP_OK 200
#define HTTP_BAD_REQUEST 400
#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_TOO_LARGE 413
#define HTTP_TOO_MANY_REQUESTS 429
#define HTTP_BAD_GATEWAY 502

/* Parsing takes some 100 bytes for each. */
#define MAX_JSON_VALUES 2000000

#define SUCCESSES_BEFORE_GROWING 200
#define SMALL_REQUEST 8

List *
rpc_add(List *calls, const char *method, const char *params)
{
	RpcCall *call = palloc0(sizeof(RpcCall));

	call->method = method;
	call->params = params;
	return lappend(calls, call);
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
	bare = client->sent_count == 1;

	initStringInfo(&body);
	for (int i = client->sent_from; i < client->sent_from + client->sent_count; i++)
	{
		RpcCall *call = list_nth(client->calls, i);

		call->answered = false;
		if (!bare)
			appendStringInfoChar(&body, i == client->sent_from ? '[' : ',');
		appendStringInfo(&body,
						 "{\"jsonrpc\":\"2.0\",\"id\":%d,\"method\":\"%s\",\"params\":%s}",
						 i + 1, call->method, call->params);
	}
	if (!bare)
		appendStringInfoChar(&body, ']');
	http_post(client->http, body.data);
}

void
rpc_send(RpcClient *client, List *calls)
{
	client->calls = calls;
	client->limit_before = client->limit;
	client->sent_from = 0;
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
	if (client->sent_count == 1 && error != NULL)
		index = client->sent_from;
	if (index < client->sent_from || index >= client->sent_from + client->sent_count)
		return false;

	call = list_nth(client->calls, (int) index);
	if (call->answered)
		return false;
	call->answered = true;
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

static RpcProgress
fail_with_status(RpcClient *client, const HttpReply *reply)
{
	bool refused = reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_FORBIDDEN;

	client->retry_after = reply->retry_after;
	return fail(client, psprintf("the node answered with HTTP status %ld%s", reply->status,
								 refused ? ": check the credentials" : ""));
}

static bool
halve_request(RpcClient *client)
{
	client->successes = 0;
	if (client->sent_count == 1)
		return false;
	client->limit = client->sent_count / 2;
	return true;
}

/* The node is saying "not now", so it is not asked again at once. */
static bool
is_turned_away(const HttpReply *reply)
{
	return reply->status == HTTP_UNAUTHORIZED || reply->status == HTTP_TOO_MANY_REQUESTS ||
		   reply->status >= HTTP_BAD_GATEWAY ||
		   (reply->status != HTTP_OK && reply->retry_after > 0);
}

/* Some providers refuse a batch with one error for each call. */
static bool
every_call_failed(const RpcClient *client)
{
	for (int i = client->sent_from; i < client->sent_from + client->sent_count; i++)
		if (!((RpcCall *) list_nth(client->calls, i))->failed)
			return false;
	return client->sent_count > 1;
}

static bool
has_too_many_values(const HttpReply *reply)
{
	size_t commas = 0;

	if (reply->length > MAX_JSON_VALUES)
		for (size_t i = 0; i < reply->length; i++)
			commas += reply->body[i] == ',';
	return commas > MAX_JSON_VALUES;
}

static RpcProgress
take_reply(RpcClient *client, const HttpReply *reply)
{
	bool too_large = reply->oversized || has_too_many_values(reply);
	const Json *json;

	if (too_large)
	{
		halve_request(client);
		return fail(client, reply->failure ? pstrdup(reply->failure)
										   : "the node's reply holds too many values");
	}
	if (reply->failure != NULL)
		return fail(client, pstrdup(reply->failure));
	if (is_turned_away(reply))
		return fail_with_status(client, reply);

	/* Bitcoin Core sends its errors with status 404 or 500. */
	json = json_parse(reply->body, (int) reply->length);
	if (json != NULL && take_answers(client, json) == client->sent_count &&
		!every_call_failed(client))
	{
		/* A first call that fails even alone was not refused for the batch's size. */
		if (client->sent_from == 0 && ((RpcCall *) linitial(client->calls))->failed &&
			client->sent_count == 1)
		{
			client->limit = client->limit_before;
			return RPC_DONE;
		}
		client->last_served = client->sent_count;
		client->sent_from += client->sent_count;
		if (++client->successes % SUCCESSES_BEFORE_GROWING == 0)
			client->limit = Min(2 * client->limit, client->max_limit);
		return client->sent_from == list_length(client->calls) ? RPC_DONE : RPC_WAITING;
	}

	if ((json != NULL || reply->status == HTTP_TOO_LARGE ||
		 reply->status == HTTP_BAD_REQUEST) &&
		halve_request(client))
		return RPC_WAITING;
	if (reply->status != HTTP_OK)
		return fail_with_status(client, reply);
	return fail(client, json ? "the node's reply does not answer the request"
							 : "the node's reply is not valid JSON");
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

	/* Whatever the node called its refusal, it has just served a smaller request. */
	if (progress == RPC_FAILED &&
		client->sent_count > Max(client->last_served, SMALL_REQUEST))
		halve_request(client);
	return progress;
}
