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
	Oid table;
} Identity;

extern Oid relation_owner(Oid relid);

/* An error undoes these too. */
extern Identity become_extension_owner(void);
extern Identity become_role(Oid role);
extern Identity become_table_owner(Oid relid);
extern void resume_identity(Identity previous);
extern Oid table_being_touched(void);

extern void set_local(const char *name, const char *value);
extern void prevent_reentry(void);

#endif
