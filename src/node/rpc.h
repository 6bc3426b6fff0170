/*
 * rpc.h
 *	  Batches of JSON-RPC calls.
 */
#ifndef REORG_NODE_RPC_H
#define REORG_NODE_RPC_H

#include "node/http.h"
#include "node/json.h"

#define RPC_METHOD_NOT_FOUND (-32601)

typedef struct RpcCall
{
	const char *method;
	const char *params; /* a JSON array or object */
	bool optional;		/* the batch goes on if a gateway refuses it */
	bool reads_arrays;	/* those in its result are otherwise left empty */
	bool answered;
	bool failed;
	int error_code;
	const char *error_words; /* the node's, censored; may be NULL */
	const Json *answer;		 /* all of it */
	const Json *result;		 /* NULL if it was null, or the call failed */

	/* The batch's witness, as it was answered in the same request. NULL if it was not. */
	const struct RpcCall *witness;
} RpcCall;

/* What a process has learned of the requests that an endpoint takes. */
typedef struct RpcEndpoint
{
	const Endpoint *endpoint;
	HttpDialect dialect;
	int limit;	   /* calls in one request: lowered when the node refuses that many */
	int max_limit; /* as configured */
	int successes;
	int patience; /* successes before the limit is raised again */
	int most_served;
	int last_served; /* calls in the last request, or 0 if it failed */
	int last_refused;
	bool refuses_methods; /* an optional one, and any batch that has it */
} RpcEndpoint;

typedef struct RpcClient
{
	RpcEndpoint *node;
	HttpClient *http;

	/* The batch under way, in the caller's memory context. */
	List *calls;
	RpcCall *witness;  /* NULL if it has none */
	size_t most_bytes; /* in all its replies; 0 allows the most in each */
	size_t bytes;
	int limit_before;
	bool one_by_one;
	int resumes;  /* in a row */
	int answered; /* how many of its calls */
	List *sent;	  /* the request under way */

	const char *failure; /* why the batch failed */
	long retry_after;
	bool over_rate; /* it said 429, which is never about what was asked */
	bool too_large; /* for us, not for the node */
} RpcClient;

typedef enum RpcProgress
{
	RPC_WAITING,
	RPC_DONE,
	RPC_THROTTLED, /* a failure after which the batch can go on */
	RPC_FAILED
} RpcProgress;

extern RpcEndpoint *rpc_endpoint(const Endpoint *endpoint, HttpDialect dialect,
								 bool takes_batches);
extern RpcClient rpc_open(RpcEndpoint *node);
extern List *rpc_add(List *calls, const char *method, const char *params);
extern List *rpc_add_optional(List *calls, const char *method, const char *params);
extern List *rpc_add_for_arrays(List *calls, const char *method, const char *params);
extern void rpc_send(RpcClient *client, List *calls, RpcCall *witness);
extern void rpc_resume(RpcClient *client);
extern RpcProgress rpc_poll(RpcClient *client);
extern const char *rpc_call_failure(const RpcCall *call);

#endif
