
-- Last, so that they fire for none of this script. An update drops them first.

CREATE EVENT TRIGGER reorg_guard_after_type_change ON ddl_command_end
    WHEN TAG IN ('ALTER TYPE', 'ALTER TABLE') EXECUTE FUNCTION reorg_guard.after_type_change();
CREATE EVENT TRIGGER reorg_guard_before_rewrite ON table_rewrite
    EXECUTE FUNCTION reorg_guard.before_rewrite();
CREATE EVENT TRIGGER reorg_guard_after_ddl ON ddl_command_end
    -- Each of these can rename a table's column, give a table a name, or replace a view.
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW',
                 'ALTER TYPE', 'ALTER SCHEMA', 'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
                 'CREATE FOREIGN TABLE', 'CREATE VIEW', 'CREATE SCHEMA')
    EXECUTE FUNCTION reorg_guard.after_ddl();
CREATE EVENT TRIGGER reorg_guard_after_addition ON ddl_command_end
    WHEN TAG IN ('CREATE TRIGGER', 'CREATE RULE', 'CREATE PUBLICATION', 'ALTER PUBLICATION')
    EXECUTE FUNCTION reorg_guard.after_addition();
CREATE EVENT TRIGGER reorg_guard_after_drop ON sql_drop EXECUTE FUNCTION reorg_guard.after_drop();
CREATE EVENT TRIGGER reorg_guard_before_migration ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'DROP TABLE', 'DROP FOREIGN TABLE')
    EXECUTE FUNCTION reorg_guard.before_migration();
CREATE EVENT TRIGGER reorg_guard_after_migration ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'DROP TABLE', 'DROP FOREIGN TABLE')
    EXECUTE FUNCTION reorg_guard.after_migration();
CREATE EVENT TRIGGER reorg_guard_before_grant ON ddl_command_start
    WHEN TAG IN ('GRANT') EXECUTE FUNCTION reorg_guard.watch_grants();
CREATE EVENT TRIGGER reorg_guard_after_grant ON ddl_command_end
    WHEN TAG IN ('GRANT', 'REVOKE', 'DROP OWNED') EXECUTE FUNCTION reorg_guard.watch_grants();

-- They fire in order of name. These two come before the others, which expect every member to
-- have its triggers, and views that are not set aside.
CREATE EVENT TRIGGER reorg_guard_before_attachment ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'DROP TABLE', 'DROP INDEX')
    EXECUTE FUNCTION reorg_guard.before_members_change();
CREATE EVENT TRIGGER reorg_guard_after_attachment ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'DROP TABLE', 'DROP FOREIGN TABLE')
    EXECUTE FUNCTION reorg_guard.after_members_change();

ALTER EVENT TRIGGER reorg_guard_before_attachment ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_attachment ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_type_change ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_before_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_addition ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_before_migration ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_migration ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_before_grant ENABLE ALWAYS;
ALTER EVENT TRIGGER reorg_guard_after_grant ENABLE ALWAYS;
