/*
 * http.h
 *	  HTTP POSTs that run side by side without blocking, over libcurl.
 */
#ifndef REORG_NODE_HTTP_H
#define REORG_NODE_HTTP_H

#include "datatype/timestamp.h"

#include "catalog/endpoint.h"

#define MEGABYTE ((size_t) 1024 * 1024)
#define MAX_REPLY_BYTES (64 * MEGABYTE)

/* What a kind of node expects of HTTP. */
typedef struct HttpDialect
{
	const char *default_path; /* for a URL that has none; may be NULL */
	bool digest_login;
} HttpDialect;

typedef struct HttpReply
{
	const char *failure; /* NULL if a whole reply came. Never names the URL. */
	bool oversized;
	long status;
	long retry_after; /* seconds, or 0 */
	char *body;		  /* NUL-terminated, and valid until the next request */
	size_t length;
} HttpReply;

typedef struct HttpClient HttpClient;

extern HttpClient *http_open(const Endpoint *endpoint, HttpDialect dialect);
extern void http_post(HttpClient *client, const char *body, size_t most_bytes,
					  TimestampTz starts_at);
extern char *http_secrets(const HttpClient *client);
extern void http_cancel(HttpClient *client);
extern void http_reset(HttpClient *client);
extern HttpReply *http_reply(HttpClient *client);
extern bool http_is_used(const HttpClient *client);
extern void http_notice_reply(const HttpClient *client);
extern void http_progress(void);
extern bool http_wait(long milliseconds);

#endif
