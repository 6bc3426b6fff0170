/*
 * http.h
 *	  HTTP POSTs that run side by side without blocking, over libcurl.
 */
#ifndef REORG_NODE_HTTP_H
#define REORG_NODE_HTTP_H

#include "nodes/pg_list.h"

#define MAX_REPLY_MEGABYTES 64

typedef struct Endpoint
{
	char *url;
	List *headers; /* "Name: value" */
	char *cookie_file;
	char *ca_file;
	long timeout_ms;
} Endpoint;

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

extern HttpClient *http_open(const Endpoint *endpoint);
extern void http_close(HttpClient *client);
extern void http_post(HttpClient *client, const char *body);
extern void http_cancel(HttpClient *client);
extern HttpReply *http_reply(HttpClient *client);
extern void http_progress(void);
extern void http_wait(long milliseconds);

#endif
