/*
 * reorg_guard.c
 *	  The module's entry point. docs/architecture.md maps the rest.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "base/memo.h"
#include "base/patience.h"
#include "base/version.h"
#include "catalog/chain.h"
#include "lineage/refusal_memo.h"
#include "mirror/rounds.h"
#include "retract/sift.h"
#include "state/capture.h"
#include "state/strays.h"
#include "watch/claims.h"
#include "watch/sources.h"
#include "watch/writes.h"
#include "worker/main.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	worker_define_settings();
	mirrors_define_settings();
	patience_init();
	MarkGUCPrefixReserved("reorg_guard");

	version_init();
	store_init();
	chain_init();
	refusal_memo_init();
	capture_init();
	strays_init();
	memo_init();
	claims_init();
	writes_init();
	sources_init();
	sift_init();
	worker_control_init();
}
