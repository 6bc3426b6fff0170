
-- Who may call what. Everything starts revoked, and the lists below are the exceptions.

CREATE OR REPLACE FUNCTION reorg_guard.names_of(level text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    loader constant text[] := '{reorg_record_block, reorg_set_head, reorg_set_finality,
        reorg_add_loader, reorg_advance, reorg_rewind, reorg_retract, reorg_maintain,
        reorg_dismiss, reorg_restore, reorg_guard_table, reorg_track_headers,
        reorg_guard_state_table, reorg_unguard_table, reorg_refresh_view, reorg_confirm,
        reorg_evict, reorg_repairable, reorg_clear, reorg_add_cut, reorg_alter_cut,
        reorg_drop_cut, reorg_settle, reorg_move_guard, reorg_alter_loader, reorg_load_events,
        reorg_stop_events, reorg_fill_column, reorg_record_blocks, reorg_record_and_advance,
        reorg_add_mirror, reorg_drop_mirror, reorg_set_floor, reorg_resume_mirror, reorg_allow,
        reorg_reload, reorg_load_contract, reorg_alter_events, reorg_load_blocks,
        reorg_load_transactions, reorg_load_native_transfers, reorg_load_calls,
        reorg_load_outputs, reorg_add_aggregate}';
    admin constant text[] := '{reorg_add_chain, reorg_alter_chain, reorg_drop_chain, reorg_accept,
        reorg_acknowledge, reorg_drop_loader, reorg_purge, reorg_start_worker, reorg_stop_worker,
        reorg_schedule, reorg_unschedule, reorg_unfollow, reorg_lower_finality,
        reorg_alter_follow, reorg_drop_endpoint, reorg_pass_gap, reorg_restart_chain,
        reorg_overrule, reorg_forget_header}';
    follow constant text[] := '{reorg_follow, reorg_unfollow, reorg_alter_follow,
        reorg_add_endpoint, reorg_drop_endpoint}';
BEGIN
    PERFORM reorg_guard.check_choice(level, 'level', 'loader', 'admin', 'follow');
    RETURN CASE level WHEN 'loader' THEN loader WHEN 'admin' THEN loader || admin
                      ELSE follow END;
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.routines_of(level text) RETURNS text LANGUAGE sql STABLE
    RETURN (SELECT string_agg(routine::text, ', ')
            FROM reorg_guard.overloads(reorg_guard.names_of(level)) routine);

CREATE OR REPLACE FUNCTION @extschema@.reorg_grant(role regrole, level text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require(role, 'role');
    EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', reorg_guard.routines_of(level), role);
END $$;
COMMENT ON FUNCTION @extschema@.reorg_grant IS
    'let a role act as a ''loader'' or an ''admin'', or ''follow'' nodes';

CREATE OR REPLACE FUNCTION @extschema@.reorg_revoke(role regrole, level text DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM reorg_guard.require(role, 'role');
    FOREACH level IN ARRAY CASE WHEN level IS NULL THEN '{admin, follow}' ELSE ARRAY[level] END LOOP
        EXECUTE format('REVOKE EXECUTE ON ROUTINE %s FROM %s', reorg_guard.routines_of(level),
                       role);
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_revoke IS
    'take back a level from a role; NULL is every level';

-- Give the script's new objects their rights, and have pg_dump keep the data of new tables.
CREATE OR REPLACE FUNCTION reorg_guard.adopt_objects(spared oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    open_to_all constant name[] := '{reorg_confirmations, reorg_depth_histogram, reorg_resume,
        reorg_check_table, reorg_missing, reorg_retracted, reorg_as_of, reorg_row_counts,
        reorg_lag_table, reorg_recommend_lag, reorg_audit, reorg_manifest, reorg_reconcile,
        reorg_metrics, reorg_report, reorg_health, reorg_check_receipts, reorg_first, reorg_last}';

    -- Private, but called by views, triggers and the functions above with the user's
    -- rights. Each shows only what is public, or checks for SELECT on the table.
    called_as_user constant name[] := '{shows, disproved, view_bound, checked_heights, is_due,
        shown_hashes, hidden_without_hash, hash_key, checked_key, checked_height, checked_range,
        max_height, chain_id, check_chain, require, check_value, released_height, verified_height,
        head_moved_at, health, bad_states, worker_state, capture, track_header, undo_images,
        untouched, earlier_rows, implied, id_of_chain, header_key,
        archived_rows, table_of_type, reorg_retracted_query, reorg_as_of_query, reorg_live_counts,
        may_read, reorg_lag_evidence, block_interval, base_type, columns, column_list,
        number_types, find_column, height_column, placement, row_digest, block_digest,
        content_sql, place_sql, manifest_query, manifest_reader, chain_metrics, depth_metrics,
        table_metrics, wrap, report_lags, job_name, require_cron, hash_at, cut_height, within_cut,
        cut_bound, cut_shows, cut_checked_heights, cut_hashes, follower_error, heard,
        blocks_per_second, undecoded_rows, report_events, height_names, inserted, deleted, updated,
        watch, unfolded_setbacks, cut_now, sees_writes, floor_by_id, mirrored_height, exact_number,
        error_for_reader, session_may_read, library_is_loaded, endpoint_calls, waiting_on,
        skipped_logs, definition_for_reader, proved_from, note_entry, protocol_of, collect,
        pass_on, refuse_write, refuse_retired, refuse_height, aggregate_bound, batches_to_cut}';
    statement text;
    member pg_class;
BEGIN
    -- Default privileges may have given away more than PUBLIC's EXECUTE.
    FOR statement IN
        WITH routines AS (
            SELECT * FROM pg_proc
            WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
              AND oid <> ALL (spared))
        SELECT format('REVOKE ALL ON ROUTINE %s FROM %s', r.oid::regprocedure,
                      reorg_guard.role_sql(a.grantee))
        FROM routines r, aclexplode(coalesce(r.proacl, acldefault('f', r.proowner))) a
        WHERE a.grantee <> r.proowner AND r.proname <> ALL (open_to_all || called_as_user)
        UNION ALL
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', r.oid::regprocedure)
        FROM routines r WHERE r.proname = ANY (open_to_all || called_as_user)
        UNION ALL
        SELECT format('REVOKE CREATE ON SCHEMA reorg_guard FROM %s',
                      reorg_guard.role_sql(a.grantee))
        FROM pg_namespace n, aclexplode(n.nspacl) a
        WHERE n.nspname = 'reorg_guard' AND a.grantee <> n.nspowner AND n.oid <> ALL (spared)
    LOOP
        EXECUTE statement;
    END LOOP;

    FOR member IN SELECT * FROM pg_class
                  WHERE (tableoid, oid) IN (SELECT * FROM reorg_guard.own_objects())
                    AND oid <> ALL (spared)
    LOOP
        PERFORM reorg_guard.revoke_defaults(member.oid);
        IF member.relkind <> 'v' THEN
            PERFORM pg_extension_config_dump(member.oid, '')
            WHERE member.relname NOT IN ('upkeep', 'local_value', 'commitment');
        ELSIF member.relnamespace <> 'reorg_guard'::regnamespace THEN
            EXECUTE format('GRANT SELECT ON %s TO PUBLIC', member.oid::regclass);
        END IF;
    END LOOP;
END $$;
