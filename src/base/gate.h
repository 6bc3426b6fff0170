/*
 * gate.h
 *	  Check a caller's rights on a table, and then act with the extension's.
 */
#ifndef REORG_BASE_GATE_H
#define REORG_BASE_GATE_H

#include "fmgr.h"

extern bool session_may_read(Oid relid);
extern const char *error_for_reader(const char *error, Oid relid);
extern void require_reader(Oid relid, Oid or_view);
extern void require_owner(Oid relid);
extern Datum call_private_twin(FunctionCallInfo fcinfo);

#endif
