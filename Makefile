EXTENSION = reorg_guard
EXTVERSION = 1.1
MODULE_big = reorg_guard
HERE := $(dir $(firstword $(MAKEFILE_LIST)))
SOURCES := $(wildcard $(HERE)src/*/*.[ch] $(HERE)src/*/*/*.[ch])
OBJS = reorg_guard.o $(patsubst $(HERE)%.c,%.o,$(filter %.c,$(SOURCES)))

# An install and an update run the same replaceable files, in this order.
REPLACEABLE = base/checks chain/chains chain/lineage chain/loaders base/columns \
	guard/preflight guard/views guard/guards retract/foreign_keys retract/undo retract/holes \
	retract/archive upkeep/sweep chain/follow guard/layouts guard/ddl report/status report/lag \
	report/audit report/manifest report/metrics finish/old_dumps finish/rights \
	finish/event_triggers
schema_files = $(1:%=$(HERE)schema/%.sql)

INSTALL_SQL = reorg_guard--$(EXTVERSION).sql
UPDATE_SQL = reorg_guard--1.0--$(EXTVERSION).sql
DATA = $(patsubst $(HERE)%,%,$(wildcard $(HERE)schema/released/*.sql))
DATA_built = $(INSTALL_SQL) $(UPDATE_SQL)

REGRESS = $(sort $(basename $(notdir $(wildcard $(HERE)sql/*.sql))))
REGRESS_OPTS = --load-extension=reorg_guard
ISOLATION = $(sort $(basename $(notdir $(wildcard $(HERE)test/isolation/specs/*.spec))))
ISOLATION_OPTS = --inputdir=$(HERE)test/isolation --load-extension=reorg_guard

# Our symbols must not meet the server's. PostgreSQL 16 and later do this themselves.
PG_CPPFLAGS = -I$(HERE)src '-DPGDLLEXPORT=__attribute__((visibility("default")))'
PG_CFLAGS = -fvisibility=hidden
SHLIB_LINK = -lcurl
SCRIPTS_built = reorg_replay
EXTRA_CLEAN = build

# Inlining these functions into JIT code gains nothing, and would need clang to build.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)

# These set up what they need, so they must work before PGXS is installed.
SCRIPTED = demo demo-psql test test-versions test-sanitizers soak fuzz \
	bench bench-quick example lint dist deb
ifneq ($(filter-out $(SCRIPTED),$(or $(MAKECMDGOALS),all)),)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's server headers are missing. Run scripts/install-packages build)
endif
include $(PGXS)

# PostgreSQL 18 may have been built by a newer compiler than this one.
override CFLAGS := $(filter-out -Wmissing-variable-declarations,$(CFLAGS))
endif

$(INSTALL_SQL): $(call schema_files,tables/tables tables/types $(REPLACEABLE) finish/install)
	cat $^ > $@

$(UPDATE_SQL): $(call schema_files,updates/prepare updates/1.0--$(EXTVERSION) \
		$(REPLACEABLE) finish/rebuild_views finish/update)
	cat $^ > $@

reorg_replay: $(wildcard $(HERE)tools/replay/*.[ch])
	$(CC) $(CFLAGS) -D_GNU_SOURCE -I$(includedir) $(filter %.c,$^) $(LDFLAGS) $(libpq) -o $@

# A build outside the source tree starts without its folders.
$(OBJS): $(filter %.h,$(SOURCES)) | $(dir $(OBJS))
$(sort $(dir $(OBJS))):
	mkdir -p $@

.PHONY: $(SCRIPTED)
demo test test-versions test-sanitizers soak fuzz bench example lint dist deb:
	@scripts/$@ $(ARGS)
demo-psql:
	@scripts/demo --psql
bench-quick:
	@scripts/bench --quick $(ARGS)
