/*
 * transfers.h
 *	  The libcurl transfers of this process, and waiting for their sockets.
 */
#ifndef REORG_NODE_TRANSFERS_H
#define REORG_NODE_TRANSFERS_H

#include <curl/curl.h>

extern void transfers_require(void);
extern void transfer_start(CURL *handle);
extern void transfer_stop(CURL *handle);
extern bool transfers_progress(void);
extern CURL *transfers_take_finished(CURLcode *code);
extern bool transfers_wait(long milliseconds);
extern void require_curl_memory(bool has_it);

#endif
