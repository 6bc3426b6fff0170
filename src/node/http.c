/*
 * http.c
 *	  HTTP POSTs that run side by side without blocking, over libcurl.
 *
 * A URL and its headers are secrets, so failures are described by libcurl's
 * fixed strings and never by its error buffer. Nothing may ereport() inside a
 * libcurl callback, which is why a reply's buffer is malloc'd.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "node/http.h"
#include "node/transfers.h"

#define KEPT_BUFFER_BYTES (8 * MEGABYTE)
#define READ_BYTES (256L * 1024)
#define MAX_LINE_BYTES 8192
#define FAILURE_BYTES 200

struct HttpClient
{
	const Endpoint *endpoint;
	const char *default_path;
	char *url_line; /* as last read from their files */
	char *cookie_line;
	CURL *handle;
	struct curl_slist *headers;
	TimestampTz starts_at; /* 0 unless its request waits in "delayed" */
	dlist_node place;
	bool in_flight;
	bool answered;
	size_t capacity;
	size_t most_bytes;
	HttpReply reply;
	char failure[FAILURE_BYTES];
	MemoryContextCallback on_reset;
};

static dlist_head delayed = DLIST_STATIC_INIT(delayed);
static bool reply_is_unread = false;

static size_t
receive_body(char *data, size_t size, size_t count, void *arg)
{
	HttpClient *client = arg;
	HttpReply *reply = &client->reply;
	size_t length = size * count;

	if (length > client->most_bytes - reply->length)
	{
		reply->oversized = true;
		return 0;
	}
	if (reply->length + length >= client->capacity)
	{
		size_t capacity = Min(2 * (reply->length + length), client->most_bytes) + 1;
		char *body = realloc(reply->body, capacity);

		if (body == NULL)
			return 0;
		reply->body = body;
		client->capacity = capacity;
	}
	memcpy(reply->body + reply->length, data, length);
	reply->length += length;
	reply->body[reply->length] = '\0';
	return length;
}

static void
add_header(HttpClient *client, const char *header)
{
	struct curl_slist *headers = curl_slist_append(client->headers, header);

	require_curl_memory(headers != NULL);
	client->headers = headers;
}

/* A URL that cannot be parsed is left for the request to fail on. */
static void
set_url(CURL *handle, const char *url, const char *default_path)
{
	CURLU *parts = curl_url();
	char *path = NULL;
	char *completed = NULL;

	require_curl_memory(parts != NULL);
	if (default_path != NULL && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
		curl_url_get(parts, CURLUPART_PATH, &path, 0) == CURLUE_OK &&
		strcmp(path, "/") == 0)
	{
		curl_url_set(parts, CURLUPART_PATH, default_path, 0);
		curl_url_get(parts, CURLUPART_URL, &completed, 0);
	}
	curl_easy_setopt(handle, CURLOPT_URL, completed ? completed : url);
	curl_free(completed);
	curl_free(path);
	curl_url_cleanup(parts);
}

static void
configure(HttpClient *client, HttpDialect dialect)
{
	const Endpoint *endpoint = client->endpoint;
	CURL *handle = client->handle;

	client->default_path = dialect.default_path;
	if (endpoint->url != NULL)
		set_url(handle, endpoint->url, dialect.default_path);
	if (dialect.digest_login)
		curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_DIGEST | CURLAUTH_BASIC);
#if LIBCURL_VERSION_NUM >= 0x075500
	curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
#else
	curl_easy_setopt(handle, CURLOPT_PROTOCOLS, (long) (CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
	curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 0L);
	curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, endpoint->timeout_ms);
	curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT_MS, endpoint->timeout_ms);
	curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "");
	curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, READ_BYTES);
	curl_easy_setopt(handle, CURLOPT_USERAGENT, "reorg_guard");
	curl_easy_setopt(handle, CURLOPT_HTTPHEADER, client->headers);
	curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
	curl_easy_setopt(handle, CURLOPT_WRITEDATA, client);
	curl_easy_setopt(handle, CURLOPT_PRIVATE, client);
#if LIBCURL_VERSION_NUM >= 0x075700
	/* On a time-out, do not wait for a name lookup that is stuck. */
	curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
#endif
	if (endpoint->ca_file != NULL)
	{
		curl_easy_setopt(handle, CURLOPT_CAINFO, endpoint->ca_file);
		curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
	}
}

void
http_cancel(HttpClient *client)
{
	if (client->in_flight)
		transfer_stop(client->handle);
	if (client->starts_at != 0)
		dlist_delete(&client->place);
	client->starts_at = 0;
	client->in_flight = client->answered = false;
}

/* It also frees the last reply, which many idle clients would otherwise each hold. */
void
http_reset(HttpClient *client)
{
	http_cancel(client);
	free(client->reply.body);
	client->reply = (HttpReply){0};
	client->capacity = 0;
}

static void
close_client(void *arg)
{
	HttpClient *client = arg;

	http_cancel(client);
	curl_easy_cleanup(client->handle);
	curl_slist_free_all(client->headers);
	free(client->reply.body);
}

/* It lasts as long as the current memory context. */
HttpClient *
http_open(const Endpoint *endpoint, HttpDialect dialect)
{
	HttpClient *client = palloc0(sizeof(HttpClient));
	ListCell *cell;

	transfers_require();
	client->on_reset = (MemoryContextCallback){close_client, client};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &client->on_reset);
	client->endpoint = endpoint;
	client->handle = curl_easy_init();
	require_curl_memory(client->handle != NULL);
	add_header(client, "Content-Type: application/json");
	add_header(client, "Expect:");
	foreach (cell, endpoint->headers)
		add_header(client, lfirst(cell));
	configure(client, dialect);
	return client;
}

static void fail(HttpClient *client, const char *format, ...) pg_attribute_printf(2, 3);

static void
fail(HttpClient *client, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(client->failure, sizeof(client->failure), format, args);
	va_end(args);
	client->reply.failure = client->failure;
	client->answered = reply_is_unread = true;
}

/* The first line that is not blank, with no byte order mark or spaces around it. */
static char *
read_line(HttpClient *client, const char *path, const char *what, char *line)
{
	static const char mark[] = "\xEF\xBB\xBF";
	FILE *file = fopen(path, "re");
	size_t length;

	if (file == NULL)
	{
		fail(client, "could not read the %s file: %m", what);
		return NULL;
	}
	line[fread(line, 1, MAX_LINE_BYTES - 1, file)] = '\0';
	(void) fclose(file);

	if (strncmp(line, mark, strlen(mark)) == 0)
		line += strlen(mark);
	line += strspn(line, " \t\r\n");
	length = strcspn(line, "\r\n");
	while (length > 0 && (line[length - 1] == ' ' || line[length - 1] == '\t'))
		length--;
	line[length] = '\0';
	return line;
}

static void
keep_line(HttpClient *client, char **kept, const char *line)
{
	if (*kept != NULL)
		pfree(*kept);
	*kept = MemoryContextStrdup(GetMemoryChunkContext(client), line);
}

/* For each request, since a node writes a new cookie at each start and keys are changed. */
static bool
use_files(HttpClient *client)
{
	const Endpoint *endpoint = client->endpoint;
	char buffer[MAX_LINE_BYTES];
	char *line;

	if (endpoint->url_file != NULL)
	{
		if ((line = read_line(client, endpoint->url_file, "URL", buffer)) == NULL)
			return false;
		if (pg_strncasecmp(line, "http://", strlen("http://")) != 0 &&
			pg_strncasecmp(line, "https://", strlen("https://")) != 0)
		{
			fail(client, "the URL file does not begin with an http or https URL in UTF-8");
			return false;
		}
		set_url(client->handle, line, client->default_path);
		keep_line(client, &client->url_line, line);
	}
	if (endpoint->cookie_file != NULL)
	{
		if ((line = read_line(client, endpoint->cookie_file, "cookie", buffer)) == NULL)
			return false;
		curl_easy_setopt(client->handle, CURLOPT_USERPWD, line);
		keep_line(client, &client->cookie_line, line);
	}
	return true;
}

/* Append its user and password as they are sent, which is in base64. */
static void
append_login(StringInfo secrets, const char *login)
{
	Datum bytes = PointerGetDatum(cstring_to_text(login));

	appendStringInfo(secrets, " %s %s", login,
					 TextDatumGetCString(DirectFunctionCall2(
						 binary_encode, bytes, CStringGetTextDatum("base64"))));
}

static void
append_url(StringInfo secrets, const char *url)
{
	static const CURLUPart places[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_PATH,
									   CURLUPART_QUERY};
	CURLU *parts = curl_url();
	char *texts[lengthof(places)];

	require_curl_memory(parts != NULL);
	(void) curl_url_set(parts, CURLUPART_URL, url, 0);
	appendStringInfo(secrets, " %s", url);
	for (size_t i = 0; i < lengthof(places); i++)
	{
		char *decoded = NULL;

		(void) curl_url_get(parts, places[i], &decoded, CURLU_URLDECODE);
		texts[i] = pstrdup(decoded ? decoded : "");
		curl_free(decoded);
		appendStringInfo(secrets, " %s", texts[i]);
	}
	curl_url_cleanup(parts);
	append_login(secrets, psprintf("%s:%s", texts[0], texts[1]));
}

/* All that the last request told the node, but for its body. */
char *
http_secrets(const HttpClient *client)
{
	const char *url = client->endpoint->url ? client->endpoint->url : client->url_line;
	StringInfoData secrets;
	ListCell *cell;

	initStringInfo(&secrets);
	if (url != NULL)
		append_url(&secrets, url);
	if (client->cookie_line != NULL)
		append_login(&secrets, client->cookie_line);
	foreach (cell, client->endpoint->headers)
		appendStringInfoString(&secrets, strchr(lfirst(cell), ':'));
	return secrets.data;
}

/* It is sent at "starts_at", which may have passed. */
void
http_post(HttpClient *client, const char *body, size_t most_bytes, TimestampTz starts_at)
{
	http_cancel(client);
	if (client->capacity > KEPT_BUFFER_BYTES)
		http_reset(client);
	client->most_bytes = most_bytes;
	client->reply = (HttpReply){.body = client->reply.body};
	if (client->endpoint->lacks_secrets)
		fail(client, "its URL or HTTP headers did not come with this copy of the database");
	if (client->endpoint->lacks_secrets || !use_files(client))
		return;

	require_curl_memory(curl_easy_setopt(client->handle, CURLOPT_COPYPOSTFIELDS, body) ==
						CURLE_OK);
	client->starts_at = starts_at;
	dlist_push_tail(&delayed, &client->place);
	http_progress();
}

/* Returns when the next of the others is due, or DT_NOEND. */
static TimestampTz
start_due_requests(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz next = DT_NOEND;
	dlist_mutable_iter iterator;

	dlist_foreach_modify (iterator, &delayed)
	{
		HttpClient *client = dlist_container(HttpClient, place, iterator.cur);

		if (client->starts_at > now)
		{
			next = Min(next, client->starts_at);
			continue;
		}
		http_cancel(client);
		transfer_start(client->handle);
		client->in_flight = true;
	}
	return next;
}

static const char *
stalled_phase(CURL *handle, const HttpReply *reply)
{
	curl_off_t ready_at = 0;

	curl_easy_getinfo(handle, CURLINFO_PRETRANSFER_TIME_T, &ready_at);
	if (reply->status != 0)
		return "reading the reply";
	return ready_at == 0 ? "connecting" : "waiting for a reply";
}

static void
finish(HttpClient *client, CURLcode code)
{
	HttpReply *reply = &client->reply;
	curl_off_t retry_after = 0;

	curl_easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &reply->status);
	curl_easy_getinfo(client->handle, CURLINFO_RETRY_AFTER, &retry_after);
	reply->retry_after = (long) retry_after;
	http_cancel(client);
	client->answered = reply_is_unread = true;

	if (reply->oversized)
		fail(client, "the node's reply is larger than %zu MB",
			 client->most_bytes / MEGABYTE);
	else if (code == CURLE_OPERATION_TIMEDOUT)
		fail(client, "timed out after %ld ms while %s", client->endpoint->timeout_ms,
			 stalled_phase(client->handle, reply));
	else if (code != CURLE_OK)
		fail(client, "request failed: %s", curl_easy_strerror(code));
}

/* Move every request along as far as it goes without waiting. */
void
http_progress(void)
{
	CURL *handle;
	CURLcode code;

	(void) start_due_requests();
	if (!transfers_progress())
		return;
	while ((handle = transfers_take_finished(&code)) != NULL)
	{
		char *client = NULL;

		curl_easy_getinfo(handle, CURLINFO_PRIVATE, &client);
		finish((HttpClient *) client, code);
	}
}

/* NULL until the reply has come, and again once it was taken. */
HttpReply *
http_reply(HttpClient *client)
{
	if (!client->answered)
		return NULL;
	client->answered = false;
	return &client->reply;
}

/* Whether a request is under way, or its reply has not been taken. */
bool
http_is_used(const HttpClient *client)
{
	return client->starts_at != 0 || client->in_flight || client->answered;
}

/* A reply that was left for later is wanted now, so the next wait must not sleep. */
void
http_notice_reply(const HttpClient *client)
{
	reply_is_unread |= client->answered;
}

/*
 * Sleep until the time is up, the latch is set, or a transfer can move. True if the latch
 * was set or a reply has come.
 */
bool
http_wait(long milliseconds)
{
	bool has_reply = reply_is_unread;
	TimestampTz next_start = start_due_requests();

	if (next_start != DT_NOEND)
		milliseconds =
			Min(milliseconds,
				TimestampDifferenceMilliseconds(GetCurrentTimestamp(), next_start));
	reply_is_unread = false;
	return transfers_wait(has_reply ? 0 : milliseconds) || has_reply;
}
