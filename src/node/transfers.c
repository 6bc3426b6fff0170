/*
 * transfers.c
 *	  The libcurl transfers of this process, and waiting for their sockets.
 *
 * libcurl tells us which sockets it needs, so that one wait covers them and our latch.
 * Nothing may ereport() inside its callback, which therefore uses malloc.
 */
#include "postgres.h"

#include <signal.h>

#include "lib/ilist.h"
#include "libpq/pqsignal.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"

#include "base/compat.h"
#include "node/transfers.h"

#define EVENTS_BESIDE_SOCKETS 2

typedef struct Socket
{
	dlist_node place;
	curl_socket_t descriptor;
	uint32 events;
} Socket;

static CURLM *transfers = NULL;
static dlist_head sockets = DLIST_STATIC_INIT(sockets);
static int socket_count = 0;

void
require_curl_memory(bool has_it)
{
	if (!has_it)
		ereport(ERROR,
				(errcode(ERRCODE_OUT_OF_MEMORY), errmsg("libcurl is out of memory")));
}

static void
forget_socket(curl_socket_t descriptor)
{
	dlist_iter iterator;

	dlist_foreach (iterator, &sockets)
	{
		Socket *known = dlist_container(Socket, place, iterator.cur);

		if (known->descriptor != descriptor)
			continue;
		dlist_delete(&known->place);
		socket_count--;
		free(known);
		return;
	}
}

static int
note_socket(CURL *handle, curl_socket_t descriptor, int what, void *arg, void *socket_arg)
{
	Socket *wanted;

	forget_socket(descriptor);
	if (!(what & CURL_POLL_INOUT))
		return 0;
	if ((wanted = malloc(sizeof(Socket))) == NULL)
		return -1;
	wanted->descriptor = descriptor;
	wanted->events = (what & CURL_POLL_IN ? WL_SOCKET_READABLE : 0) |
					 (what & CURL_POLL_OUT ? WL_SOCKET_WRITEABLE : 0);
	dlist_push_tail(&sockets, &wanted->place);
	socket_count++;
	return 0;
}

/* Before any other use of libcurl. */
void
transfers_require(void)
{
	if (transfers != NULL)
		return;
	if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK)
		transfers = curl_multi_init();
	require_curl_memory(transfers != NULL);
	curl_multi_setopt(transfers, CURLMOPT_SOCKETFUNCTION, note_socket);
}

void
transfer_start(CURL *handle)
{
	require_curl_memory(curl_multi_add_handle(transfers, handle) == CURLM_OK);
}

void
transfer_stop(CURL *handle)
{
	(void) curl_multi_remove_handle(transfers, handle);
}

/*
 * Move every transfer along as far as it goes without waiting. Even with none, libcurl may
 * be closing a TLS connection, whose socket would end every wait. False if it is unused.
 */
bool
transfers_progress(void)
{
	curl_socket_t *turns;
	int count = 0;
	int running;
	sigset_t previous;
	dlist_iter iterator;

	if (transfers == NULL)
		return false;

	/* A copy, since each turn may change the list. */
	turns = palloc((socket_count + 1) * sizeof(curl_socket_t));
	dlist_foreach (iterator, &sockets)
		turns[count++] = dlist_container(Socket, place, iterator.cur)->descriptor;
	turns[count++] = CURL_SOCKET_TIMEOUT;

	/* libcurl may start a resolver thread, which must not receive our signals. */
	pthread_sigmask(SIG_BLOCK, &BlockSig, &previous);
	for (int i = 0; i < count; i++)
		(void) curl_multi_socket_action(transfers, turns[i], 0, &running);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pfree(turns);
	return true;
}

/* NULL if there is no more. */
CURL *
transfers_take_finished(CURLcode *code)
{
	CURLMsg *message;
	int left;

	do
		message = curl_multi_info_read(transfers, &left);
	while (message != NULL && message->msg != CURLMSG_DONE);
	if (message == NULL)
		return NULL;
	*code = message->data.result;
	return message->easy_handle;
}

static uint32
wait_with_sockets(long milliseconds)
{
	WaitEventSet *set = create_wait_set(socket_count + EVENTS_BESIDE_SOCKETS);
	WaitEvent event = {0};
	dlist_iter iterator;

	PG_TRY();
	{
		AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
		AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
		dlist_foreach (iterator, &sockets)
		{
			const Socket *wanted = dlist_container(Socket, place, iterator.cur);

			AddWaitEventToSet(set, wanted->events, wanted->descriptor, NULL, NULL);
		}
		(void) WaitEventSetWait(set, milliseconds, &event, 1, PG_WAIT_EXTENSION);
	}
	PG_FINALLY();
	{
		FreeWaitEventSet(set);
	}
	PG_END_TRY();
	return event.events;
}

/* Sleep until the time is up, a transfer can move, or the latch is set, which is true. */
bool
transfers_wait(long milliseconds)
{
	long next_timer = -1;
	uint32 events;

	if (transfers != NULL)
		(void) curl_multi_timeout(transfers, &next_timer);
	if (next_timer >= 0)
		milliseconds = Min(milliseconds, next_timer);
	events = socket_count > 0
				 ? wait_with_sockets(milliseconds)
				 : WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							 milliseconds, PG_WAIT_EXTENSION);
	if (!(events & WL_LATCH_SET))
		return false;
	ResetLatch(MyLatch);
	return true;
}
