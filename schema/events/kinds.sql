
-- The calls that make each kind of event table. src/dataset/api.c reads their arguments by name.

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_events(tbl text, chain text, event text,
    addresses text[] DEFAULT NULL, start_height bigint DEFAULT NULL, matching jsonb DEFAULT NULL,
    factory regclass DEFAULT NULL, factory_column name DEFAULT NULL, loader text DEFAULT NULL,
    binary_hashes boolean DEFAULT NULL, if_not_exists boolean DEFAULT false,
    watch regclass DEFAULT NULL, watch_on text[] DEFAULT NULL,
    transaction_columns text[] DEFAULT NULL, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_load_events';
COMMENT ON FUNCTION @extschema@.reorg_load_events IS
    'create a table for a contract event, guard it, and have the worker keep it loaded';

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_contract(prefix text, chain text, abi text,
    events text[] DEFAULT NULL, addresses text[] DEFAULT NULL, factory regclass DEFAULT NULL,
    watch regclass DEFAULT NULL, watch_on text[] DEFAULT NULL, factory_column name DEFAULT NULL,
    transaction_columns text[] DEFAULT NULL,
    start_height bigint DEFAULT NULL, loader text DEFAULT NULL, binary_hashes boolean DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS SETOF regclass LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_load_contract IS
    'load a table for each event of a contract''s ABI, under one loader';

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_blocks(tbl text, chain text,
    start_height bigint DEFAULT NULL, loader text DEFAULT NULL, binary_hashes boolean DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_load_events';
COMMENT ON FUNCTION @extschema@.reorg_load_blocks IS
    'have the worker keep a table of an EVM chain''s blocks';

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_transactions(tbl text, chain text,
    watch regclass DEFAULT NULL, watch_on text[] DEFAULT NULL,
    start_height bigint DEFAULT NULL, loader text DEFAULT NULL, binary_hashes boolean DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_load_events';
COMMENT ON FUNCTION @extschema@.reorg_load_transactions IS
    'have the worker keep a table of an EVM chain''s transactions';

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_native_transfers(tbl text, chain text,
    watch regclass DEFAULT NULL, watch_on text[] DEFAULT NULL, internal boolean DEFAULT true,
    start_height bigint DEFAULT NULL, loader text DEFAULT NULL, binary_hashes boolean DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_load_events';
COMMENT ON FUNCTION @extschema@.reorg_load_native_transfers IS
    'have the worker keep a table of the movements of an EVM chain''s own coin';

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_calls(tbl text, source regclass,
    functions text[], contract_columns name[] DEFAULT '{address}',
    every_block boolean DEFAULT false, at_head boolean DEFAULT false,
    start_height bigint DEFAULT NULL, loader text DEFAULT NULL, binary_hashes boolean DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_load_events';
COMMENT ON FUNCTION @extschema@.reorg_load_calls IS
    'have the worker call the contracts that an event table names, and keep their answers';

CREATE OR REPLACE FUNCTION @extschema@.reorg_load_outputs(tbl text, chain text,
    watch regclass DEFAULT NULL,
    start_height bigint DEFAULT NULL, loader text DEFAULT NULL, binary_hashes boolean DEFAULT NULL,
    if_not_exists boolean DEFAULT false, allow text[] DEFAULT NULL)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'reorg_load_events';
COMMENT ON FUNCTION @extschema@.reorg_load_outputs IS
    'have the worker keep a table of a Bitcoin chain''s outputs';
