
-- From 1.1 to 1.2: the changes to tables, types and arguments.

ALTER TABLE reorg_guard.chain ADD after_1_1 boolean NOT NULL DEFAULT true;
