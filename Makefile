EXTENSION = reorg_guard
EXTVERSION = 1.2
MODULE_big = reorg_guard
HERE := $(dir $(firstword $(MAKEFILE_LIST)))
SOURCES := $(wildcard $(HERE)src/*/*.[ch] $(HERE)src/*/*/*.[ch])
OBJS = reorg_guard.o $(patsubst $(HERE)%.c,%.o,$(filter %.c,$(SOURCES)))

# A folder calls only those before it, which scripts/check-layers enforces.
C_LAYERS = base abi json proof catalog verdict aggregate watch image read state retract lineage api node \
	follow fetch dataset load mirror worker

# An install and an update run these same files, in this order. So too for their folders.
REPLACEABLE = kernel/c base/checks base/columns \
	$(addprefix chain/,local chains lineage loaders rows suspects cut_height coverage counted) \
	$(addprefix chain/,writes ambiguity setbacks branches endpoints follow) \
	$(addprefix aggregate/,first_last statements sources) \
	$(addprefix guard/,lookup via state_query predicate_sql grants views remake triggers names) \
	$(addprefix guard/,doubt damage successors shared_state lists) \
	$(addprefix guard/,advice guesses misfits remote preflight strays guards layouts ddl migration fill) \
	$(addprefix retract/,foreign_keys undo holes archive orphans) \
	$(addprefix whole/,tickets copied removals floor missing repair settle cuts move breaks aggregates) \
	$(addprefix mirror/,columns routes target rows rewrite append steps state_rows state mirrors) \
	$(addprefix events/,placing tables kinds reload lists alter contracts proof) \
	$(addprefix events/,lone_headers progress) \
	$(addprefix upkeep/,sweep prune schedule) \
	$(addprefix health/,locks following events mirrors sources upkeep lineage) \
	$(addprefix health/,orphans tables misfits health) \
	$(addprefix report/,as_of counts status lag audit manifest metrics) \
	$(addprefix finish/,old_dumps rights event_triggers)
schema_files = $(1:%=$(HERE)schema/%.sql)

INSTALL_SQL = reorg_guard--$(EXTVERSION).sql

# Each file in schema/updates/ takes the tables from one release to the next. An update runs
# those from its release on, and so never an older release's functions.
DELTAS := $(sort $(wildcard $(HERE)schema/updates/*--*.sql))
release_of = $(firstword $(subst --, ,$(notdir $1)))
deltas_from = $(if $(filter $1,$(call release_of,$2)),$2,$(call deltas_from,$1,$(wordlist 2,99,$2)))
UPDATE_SQL = $(foreach delta,$(DELTAS),reorg_guard--$(call release_of,$(delta))--$(EXTVERSION).sql)
DATA = $(patsubst $(HERE)%,%,$(wildcard $(HERE)schema/released/*.sql))
DATA_built = $(INSTALL_SQL) $(UPDATE_SQL)

REGRESS = $(sort $(basename $(notdir $(wildcard $(HERE)sql/*.sql))))
REGRESS_OPTS = --load-extension=reorg_guard
ISOLATION = $(sort $(basename $(notdir $(wildcard $(HERE)test/isolation/specs/*.spec))))
ISOLATION_OPTS = --inputdir=$(HERE)test/isolation --load-extension=reorg_guard

# Our symbols must not meet the server's. PostgreSQL 16 and later do this themselves.
PG_CPPFLAGS = -I$(HERE)src -I$(includedir) '-DPGDLLEXPORT=__attribute__((visibility("default")))'
PG_CFLAGS = -fvisibility=hidden
SHLIB_LINK = -lcurl -lnettle $(libpq)
SCRIPTS_built = reorg_replay reorg_repair
EXTRA_CLEAN = build

# Inlining these functions into JIT code gains nothing, and would need clang to build.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)

# These set up what they need, so they must work before PGXS is installed.
SCRIPTED = demo demo-psql test test-slow test-nodes test-orms test-versions test-sanitizers soak fuzz \
	bench bench-quick bench-peers bench-ponder example lint dist deb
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

update_end = $(call schema_files,$(REPLACEABLE) finish/rebuild_views finish/update)
$(UPDATE_SQL): reorg_guard--%--$(EXTVERSION).sql: $(HERE)schema/updates/prepare.sql $(DELTAS) $(update_end)
	cat $< $(call deltas_from,$*,$(DELTAS)) $(update_end) > $@

reorg_replay: $(wildcard $(HERE)tools/replay/*.[ch])
	$(CC) $(CFLAGS) -D_GNU_SOURCE -I$(includedir) $(filter %.c,$^) $(LDFLAGS) $(libpq) \
		-lcsv -lyajl -licuuc -licui18n -o $@

reorg_repair: $(wildcard $(HERE)tools/repair/*.[ch])
	$(CC) $(CFLAGS) -D_GNU_SOURCE -I$(includedir) $(filter %.c,$^) $(LDFLAGS) $(libpq) -o $@

# A build outside the source tree starts without its folders.
$(OBJS): $(filter %.h,$(SOURCES)) | $(dir $(OBJS))
$(sort $(dir $(OBJS))):
	mkdir -p $@

.PHONY: $(SCRIPTED)
$(filter-out demo-psql bench-quick bench-ponder lint,$(SCRIPTED)):
	@scripts/$@ $(ARGS)
lint:
	@scripts/check-layers src $(C_LAYERS)
	@scripts/check-layers schema tables $(dir $(REPLACEABLE))
	@scripts/lint
demo-psql:
	@scripts/demo --psql
bench-quick:
	@scripts/bench --quick $(ARGS)
bench-ponder:
	@PEERS=ponder scripts/bench-peers $(ARGS)
