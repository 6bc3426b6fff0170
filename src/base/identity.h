/*
 * identity.h
 *	  Every change of identity that the extension makes.
 */
#ifndef REORG_BASE_IDENTITY_H
#define REORG_BASE_IDENTITY_H

#include "fmgr.h"

typedef struct Identity
{
	Oid user;
	int security_context;
	int guc_level;
} Identity;

/* An error undoes these too. */
extern Identity become_extension_owner(void);
extern Identity become_table_owner(Oid relid);
extern void resume_identity(Identity previous);

extern void set_local(const char *name, const char *value);
extern void prevent_reentry(void);
extern void require_reader(Oid relid, Oid or_view);
extern Datum call_private_twin(FunctionCallInfo fcinfo);
extern ErrorData *attempt(void (*action)(void *arg), void *arg);

#endif
