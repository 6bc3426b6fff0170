
-- What the C code offers to the rest of this script, and to generated views and triggers.
--
-- Functions in the schema reorg_guard are private. Unless finish/rights.sql lets others
-- call one, it only runs as the extension's owner with search_path pinned.

-- Arguments, chains and users' tables.

CREATE OR REPLACE FUNCTION reorg_guard.hash_key(hash "any") RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_hash_key';
CREATE OR REPLACE FUNCTION reorg_guard.checked_key(hash "any") RETURNS bytea
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_checked_key';
CREATE OR REPLACE FUNCTION reorg_guard.checked_height(height bigint, what text) RETURNS bigint
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_checked_height';
CREATE OR REPLACE FUNCTION reorg_guard.caller() RETURNS regrole
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_caller';
CREATE OR REPLACE FUNCTION reorg_guard.error_for_reader(error text, tbl regclass,
    other regclass DEFAULT NULL) RETURNS text
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_error_for_reader';
CREATE OR REPLACE FUNCTION reorg_guard.session_may_read(tbl regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_session_may_read';
CREATE OR REPLACE FUNCTION reorg_guard.chain_id(chain text) RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_chain_id';
CREATE OR REPLACE FUNCTION reorg_guard.lock_chain(chain text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_lock_chain';
CREATE OR REPLACE FUNCTION reorg_guard.lock_loader(chain text, loader text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_lock_loader';
CREATE OR REPLACE FUNCTION reorg_guard.wait_for_loader(loader_id bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_wait_for_loader';
CREATE OR REPLACE FUNCTION reorg_guard.released_height(chain_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_released_height';
CREATE OR REPLACE FUNCTION reorg_guard.waiting_root(chain_id bigint) RETURNS bytea
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_waiting_root';
CREATE OR REPLACE FUNCTION reorg_guard.sweep_depth() RETURNS int
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'reorg_guard_sweep_depth';
CREATE OR REPLACE FUNCTION reorg_guard.cannot_wait(append_only boolean, owned boolean,
    has_hash boolean) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cannot_wait';

CREATE OR REPLACE FUNCTION reorg_guard.chain_filter(guard_id bigint, with_flag boolean DEFAULT true)
    RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_chain_filter';
CREATE OR REPLACE FUNCTION reorg_guard.cheap_to_probe(guard_id bigint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cheap_to_probe';
CREATE OR REPLACE FUNCTION reorg_guard.has_height_index(guard_id bigint, member regclass)
    RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_has_height_index';
CREATE OR REPLACE FUNCTION reorg_guard.key_is_hashable(tbl regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_key_is_hashable';
CREATE OR REPLACE FUNCTION reorg_guard.try_lock(tbl regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_try_lock';
CREATE OR REPLACE FUNCTION reorg_guard.has_other_writers(tbl regclass) RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_has_other_writers';
-- Its cost puts it after a DELETE's other conditions, so it meets only the guard's own rows.
CREATE OR REPLACE FUNCTION reorg_guard.is_due(height "any", hash "any") RETURNS boolean
    LANGUAGE c STABLE COST 10 AS 'MODULE_PATHNAME', 'reorg_guard_is_due';
CREATE OR REPLACE FUNCTION reorg_guard.read_as_owner(tbl regclass, query text,
    locking boolean DEFAULT false)
    RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_as_owner';
CREATE OR REPLACE FUNCTION reorg_guard.run_as_owner(tbl regclass, statement text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_run_as_owner';
CREATE OR REPLACE FUNCTION reorg_guard.run_as_role(role oid, statement text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_run_as_role';
CREATE OR REPLACE FUNCTION reorg_guard.height_bounds(guard_id bigint, member regclass,
    from_height bigint DEFAULT 0, to_height bigint DEFAULT NULL, alone boolean DEFAULT false,
    OUT low bigint, OUT high bigint)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_height_bounds';
CREATE OR REPLACE FUNCTION reorg_guard.survey(guard_id bigint, from_height bigint, to_height bigint,
    auditing boolean DEFAULT false)
    RETURNS SETOF reorg_guard.row_group
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_survey';
CREATE OR REPLACE FUNCTION reorg_guard.survey(guard_id bigint, ascending_heights bigint[])
    RETURNS SETOF reorg_guard.row_group
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_survey';
CREATE OR REPLACE FUNCTION reorg_guard.archived_rows(template anyelement, guard_id bigint,
    chunk_ids bigint[])
    RETURNS SETOF anyelement LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_archived_rows';

CREATE OR REPLACE FUNCTION reorg_guard.outside_extension(statement text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_outside_extension';
CREATE OR REPLACE FUNCTION reorg_guard.sweep(chain text, from_height bigint) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_sweep';
CREATE OR REPLACE FUNCTION reorg_guard.clear_range(chain text, guard_ids bigint[],
    from_height bigint, to_height bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_clear_range';
CREATE OR REPLACE FUNCTION reorg_guard.evict_heights(chain text, guard_id bigint,
    ascending_heights bigint[]) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_evict_heights';
CREATE OR REPLACE FUNCTION reorg_guard.wake_worker() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_wake_worker';
CREATE OR REPLACE FUNCTION reorg_guard.start_worker_at_commit() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_start_worker_at_commit';
CREATE OR REPLACE FUNCTION reorg_guard.add_local(kind text, id bigint, value text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_add_local';
CREATE OR REPLACE FUNCTION reorg_guard.library_is_loaded() RETURNS boolean
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_library_is_loaded';
CREATE OR REPLACE FUNCTION reorg_guard.remove_local(kind text, id bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_remove_local';
CREATE OR REPLACE FUNCTION reorg_guard.heartbeat(chain_id bigint, OUT beat_at timestamptz,
    OUT failing_since timestamptz, OUT put_off_since timestamptz, OUT put_off_at timestamptz)
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_pulse';
CREATE OR REPLACE FUNCTION reorg_guard.worker_state(endpoint_id bigint, OUT pid int,
    OUT last_pass timestamptz, OUT last_error text, OUT node_height bigint,
    OUT last_poll timestamptz)
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_worker_state';

-- For triggers and the writes that they see.

CREATE OR REPLACE FUNCTION reorg_guard.needed_triggers(guard_id bigint, only_failed boolean)
    RETURNS TABLE (member regclass, name text, purpose text, inherited boolean, enabled "char")
    LANGUAGE c STABLE STRICT ROWS 5 AS 'MODULE_PATHNAME', 'reorg_guard_needed_triggers';
CREATE OR REPLACE FUNCTION reorg_guard.sees_writes(guard_id bigint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_sees_writes';
CREATE OR REPLACE FUNCTION reorg_guard.create_trigger(tbl regclass, statement text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_create_trigger';
CREATE OR REPLACE FUNCTION reorg_guard.drop_trigger(trigger oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_drop_trigger';
CREATE OR REPLACE FUNCTION reorg_guard.append_write(guard_id bigint, kind "char",
    heights int8multirange) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_append_write';

-- For mirrors.

CREATE OR REPLACE FUNCTION reorg_guard.read_source(source regclass, query text) RETURNS text
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_source';
CREATE OR REPLACE FUNCTION reorg_guard.read_target(target regclass, query text, is_direct boolean)
    RETURNS text LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_read_target';
CREATE OR REPLACE FUNCTION reorg_guard.write_target(target regclass, is_direct boolean,
    statement text, parameter text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_write_target';
CREATE OR REPLACE FUNCTION reorg_guard.copy_rows(source regclass, query text, target regclass,
    is_direct boolean, statement text, OUT rows_read bigint, OUT rows_written bigint,
    OUT top bigint, OUT write_seconds float8)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_copy_rows';
CREATE OR REPLACE FUNCTION reorg_guard.copy_state(source regclass, query text, target regclass,
    is_direct boolean, statements text[], OUT height bigint, OUT rows_written bigint,
    OUT rows_wrong bigint)
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_copy_state';
CREATE OR REPLACE FUNCTION reorg_guard.allow_step(milliseconds float8) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_allow_step';
CREATE OR REPLACE FUNCTION reorg_guard.commit_remote(is_last boolean) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_commit_remote';

-- For public views, so that their readers' conditions reach our indexes.

CREATE OR REPLACE FUNCTION reorg_guard.implied_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_implied_support';
CREATE OR REPLACE FUNCTION reorg_guard.implied(condition boolean, given text) RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT reorg_guard.implied_support
    AS 'MODULE_PATHNAME', 'reorg_guard_implied';
CREATE OR REPLACE FUNCTION reorg_guard.id_of_chain(name text) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_id_of_chain';
CREATE OR REPLACE FUNCTION reorg_guard.header_key(hash text) RETURNS bytea
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_header_key';

-- For filling a column of a state table.

CREATE OR REPLACE FUNCTION reorg_guard.fill_sources(tbl regclass, query text) RETURNS regclass[]
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_fill_sources';
CREATE OR REPLACE FUNCTION reorg_guard.run_unlogged(tbl regclass, loader_ids bigint[],
    statement text) RETURNS bigint
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_run_unlogged';
CREATE OR REPLACE FUNCTION reorg_guard.log_saved_rows(guard_id bigint, query text) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_log_saved_rows';

-- Users' views and triggers name these, so every later release must keep them.

CREATE OR REPLACE FUNCTION reorg_guard.shows_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_shows_support';
CREATE OR REPLACE FUNCTION reorg_guard.shows(guard_id bigint, height "any", hash "any")
    RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.shows_support
    AS 'MODULE_PATHNAME', 'reorg_guard_shows';
CREATE OR REPLACE FUNCTION reorg_guard.disproved(guard_id bigint, height "any", hash "any")
    RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_disproved';
CREATE OR REPLACE FUNCTION reorg_guard.view_bound(guard_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_view_bound';

CREATE OR REPLACE FUNCTION reorg_guard.cut_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_cut_support';
CREATE OR REPLACE FUNCTION reorg_guard.cut_height(cut_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_cut_height';
CREATE OR REPLACE FUNCTION reorg_guard.cut_bound(cut_id bigint) RETURNS bigint
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_cut_bound';
CREATE OR REPLACE FUNCTION reorg_guard.within_cut(cut_id bigint, height "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.cut_support
    AS 'MODULE_PATHNAME', 'reorg_guard_within_cut';
CREATE OR REPLACE FUNCTION reorg_guard.cut_shows(cut_id bigint, height "any", hash "any",
    guard_id bigint) RETURNS boolean
    LANGUAGE c STABLE PARALLEL SAFE COST 0.25 SUPPORT reorg_guard.cut_support
    AS 'MODULE_PATHNAME', 'reorg_guard_cut_shows';

-- A place is a row's height and hash, or the foreign key that leads to them.
CREATE OR REPLACE FUNCTION reorg_guard.inserted(guard_id bigint, VARIADIC place "any")
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_inserted';
CREATE OR REPLACE FUNCTION reorg_guard.deleted(guard_id bigint, VARIADIC place "any")
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_deleted';
CREATE OR REPLACE FUNCTION reorg_guard.updated(guard_id bigint, was_of_chain boolean,
    is_of_chain boolean, VARIADIC both_places "any")
    RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_updated';
CREATE OR REPLACE FUNCTION reorg_guard.watch() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_watch';

CREATE OR REPLACE FUNCTION reorg_guard.track_header() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_track_header';

CREATE OR REPLACE FUNCTION reorg_guard.capture() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_capture';
CREATE OR REPLACE FUNCTION reorg_guard.undo_images(template anyelement, guard_id bigint,
    batch_ids bigint[])
    RETURNS TABLE (batch bigint, command bigint, existed boolean, image anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'reorg_guard_undo_images';
CREATE OR REPLACE FUNCTION reorg_guard.undo_images(template anyelement, guard_id bigint,
    batch_ids bigint[], cut_id bigint)
    RETURNS TABLE (batch bigint, command bigint, existed boolean, image anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'reorg_guard_undo_images';

CREATE OR REPLACE FUNCTION reorg_guard.untouched_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_untouched_support';
CREATE OR REPLACE FUNCTION reorg_guard.untouched(guard_id bigint, batch_ids bigint[],
    cut_id bigint, VARIADIC key "any") RETURNS boolean
    LANGUAGE c STABLE PARALLEL RESTRICTED COST 4 SUPPORT reorg_guard.untouched_support
    AS 'MODULE_PATHNAME', 'reorg_guard_untouched';
CREATE OR REPLACE FUNCTION reorg_guard.earlier_rows_support(internal) RETURNS internal
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_earlier_rows_support';
CREATE OR REPLACE FUNCTION reorg_guard.earlier_rows(template anyelement, guard_id bigint,
    batch_ids bigint[], cut_id bigint, VARIADIC wanted "any") RETURNS SETOF anyelement
    LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 100 SUPPORT reorg_guard.earlier_rows_support
    AS 'MODULE_PATHNAME', 'reorg_guard_earlier_rows';

-- For the event triggers.

CREATE OR REPLACE FUNCTION reorg_guard.default_varies(tbl regclass, attnum smallint) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_default_varies';
CREATE OR REPLACE FUNCTION reorg_guard.present_columns(tbl regclass) RETURNS name[]
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_present_columns';
CREATE OR REPLACE FUNCTION reorg_guard.await_writers(tbl regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_await_writers';

CREATE OR REPLACE FUNCTION reorg_guard.require_fresh_snapshot(relid oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_require_fresh_snapshot';
CREATE OR REPLACE FUNCTION reorg_guard.before_rewrite() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_before_rewrite';
CREATE OR REPLACE FUNCTION reorg_guard.after_type_change() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_after_type_change';
CREATE OR REPLACE FUNCTION reorg_guard.before_members_change() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_before_members_change';
CREATE OR REPLACE FUNCTION reorg_guard.after_members_change() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_after_members_change';
CREATE OR REPLACE FUNCTION reorg_guard.watch_grants() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_watch_grants';
CREATE OR REPLACE FUNCTION reorg_guard.before_migration() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_before_migration';
CREATE OR REPLACE FUNCTION reorg_guard.after_migration() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_after_migration';

-- For manifests.

CREATE OR REPLACE FUNCTION reorg_guard.row_digest(VARIADIC "any") RETURNS bigint
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'reorg_guard_row_digest';
CREATE OR REPLACE FUNCTION reorg_guard.block_digest_step(internal, bigint, bigint) RETURNS internal
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'reorg_guard_block_digest_step';
CREATE OR REPLACE FUNCTION reorg_guard.block_digest_final(internal) RETURNS bigint[]
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_block_digest_final';

-- For event tables.

CREATE OR REPLACE FUNCTION reorg_guard.note_entry() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_note_entry';
CREATE OR REPLACE FUNCTION reorg_guard.event_signature(declaration text) RETURNS text
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'reorg_guard_event_signature';
CREATE OR REPLACE FUNCTION reorg_guard.outdate_jobs() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_outdate_jobs';
CREATE OR REPLACE FUNCTION reorg_guard.marks(tbl regclass, member regclass, heights bigint[],
    command bigint) RETURNS TABLE (height bigint, mark bigint)
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_marks';

-- For aggregates.

CREATE OR REPLACE FUNCTION reorg_guard.collect(aggregate_id bigint, source_id bigint, event int,
    tbl oid, VARIADIC "any") RETURNS boolean
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_collect';
CREATE OR REPLACE FUNCTION reorg_guard.pass_on() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_pass_on';
CREATE OR REPLACE FUNCTION reorg_guard.refuse_write() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_guard_refuse_write';
CREATE OR REPLACE FUNCTION reorg_guard.build_aggregate(aggregate_id bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_build_aggregate';
CREATE OR REPLACE FUNCTION reorg_guard.take_back_retired(aggregate_id bigint, source_id bigint,
    from_height bigint) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_take_back_retired';
CREATE OR REPLACE FUNCTION reorg_guard.first_step(internal, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_first_step';
CREATE OR REPLACE FUNCTION reorg_guard.last_step(internal, anyelement) RETURNS internal
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_last_step';
CREATE OR REPLACE FUNCTION reorg_guard.picked(internal, anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'reorg_guard_picked';
CREATE OR REPLACE FUNCTION reorg_guard.drop_relation(relation regclass) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'reorg_guard_drop_relation';
