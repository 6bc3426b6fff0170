/*
 * from_json.h
 *	  Turn an event's JSON, from a contract's ABI, into its declaration.
 */
#ifndef REORG_ABI_FROM_JSON_H
#define REORG_ABI_FROM_JSON_H

#include "nodes/pg_list.h"

extern bool abi_is_json(const char *text);
extern List *abi_events_in_json(char *text);
extern char *abi_declaration_from_json(char *text);

#endif
