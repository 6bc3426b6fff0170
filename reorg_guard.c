/*
 * reorg_guard.c
 *	  The module's entry point and settings. docs/architecture.md maps the rest.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "base/version.h"
#include "catalog/chain.h"
#include "lineage/fork_choice.h"
#include "state/capture.h"
#include "worker/main.h"

PG_MODULE_MAGIC;

#define DEFAULT_NAPTIME_MS 5000
#define MIN_NAPTIME_MS 10

int worker_naptime = DEFAULT_NAPTIME_MS;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	DefineCustomIntVariable("reorg_guard.naptime",
							"Time between the worker's passes when no reorg wakes it.",
							NULL, &worker_naptime, DEFAULT_NAPTIME_MS, MIN_NAPTIME_MS,
							INT_MAX, PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
	MarkGUCPrefixReserved("reorg_guard");

	version_init();
	store_init();
	chain_init();
	fork_choice_init();
	capture_init();

	if (process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
		launcher_register();
}
