
-- From 1.0 to 1.1: the changes to tables, types and arguments.

ALTER TABLE reorg_guard.chain ADD is_current boolean NOT NULL DEFAULT true;
