-- Checking the rows that are already in a table.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

-- A year was loaded without the extension, and its headers are backfilled now.
SELECT reorg_add_chain('year', lag => 0);
CALL make_table('old_rows');
INSERT INTO old_rows SELECT h, 'a' || h, 'right' FROM generate_series(1, 1000) h WHERE h <> 301;
SELECT reorg_guard_table('old_rows', 'year'), grow('year', 'a', 901, 1000);
SELECT * FROM reorg_audit('old_rows');
SELECT grow('year', 'a', 1, 900);
SELECT count(*) FROM reorg_audit('old_rows');

CALL put('old_rows', 'orphan@b300', 'orphan@b301', 'orphan@b301');
SELECT * FROM reorg_audit('old_rows');
SELECT count(*) FROM reorg_audit('old_rows', 302, 1000);
SELECT fix FROM reorg_audit('old_rows') WHERE finding = 'disproved' \gexec
SELECT from_height, to_height FROM reorg_missing('year');

-- Accepting a branch whose parent is not the recorded tip leaves a break.
SELECT send('year', 'c1001', 'c1000');
SELECT brief(reorg_accept('year'));
SELECT * FROM reorg_audit('old_rows');
SELECT send('year', 'c1000', 'a999'), tip_hash FROM reorg_status WHERE chain = 'year';
SELECT count(*) FROM reorg_audit('old_rows');

-- A manifest is made where the data comes from.
CREATE TABLE source AS
    SELECT h AS block_number, i AS log_index, h * i / 7.0 AS amount, (i / 3.0)::float8 AS price,
           ARRAY[timestamptz '2024-01-01' + i * interval '1 day'] AS times, now() AS loaded_at
    FROM generate_series(1, 9) h, generate_series(1, 4) i;
CREATE TABLE sent AS SELECT * FROM reorg_manifest('source', 'amount', 'log_index', exclude_columns => '{loaded_at}');

-- Its digests depend on neither physical order, column order nor settings.
SET DateStyle = 'German';
SET TimeZone = 'Asia/Tokyo';
SET extra_float_digits = -5;
CREATE TABLE copy AS
    SELECT clock_timestamp() AS loaded_at, times, price, amount, log_index::bigint, block_number
    FROM source ORDER BY amount DESC;
CREATE VIEW differences AS
    SELECT * FROM reorg_reconcile('copy', 'sent', 'amount', 'log_index', exclude_columns => '{loaded_at}');
SELECT count(*) FROM differences;

DELETE FROM copy WHERE (block_number, log_index) IN ((1, 1), (3, 1)) OR block_number = 7;
INSERT INTO copy SELECT * FROM copy WHERE (block_number, log_index) IN ((2, 1), (3, 2));
UPDATE copy SET amount = -amount WHERE (block_number, log_index) = (4, 1);
UPDATE copy SET times[1] = times[1] + '1 us' WHERE (block_number, log_index) = (5, 1);
UPDATE copy SET log_index = 3 - log_index WHERE block_number = 6 AND log_index <= 2;
TABLE differences;

-- Counts alone find less, and with a sequence column they still do not cancel out.
CREATE VIEW counted AS SELECT height AS number, count AS transaction_count FROM sent;
SELECT height, finding FROM reorg_reconcile('copy', 'counted');
SELECT height, finding FROM reorg_reconcile('copy', 'counted', sequence_column => 'log_index', to_height => 3);

-- Neither a numeric sequence, nor floats summed as floats, is a difference. A lost value is.
CREATE TABLE retyped AS TABLE source;
ALTER TABLE retyped ALTER log_index TYPE numeric;
SELECT count(*) FROM reorg_reconcile('retyped', 'sent', 'amount', 'log_index', exclude_columns => '{loaded_at}');
CREATE TABLE by_hand_sums AS SELECT block_number AS height, count(*), sum(price) FROM source GROUP BY 1;
UPDATE retyped SET price = NULL WHERE block_number = 2;
SELECT height, finding FROM reorg_reconcile('retyped', 'by_hand_sums', 'price');
SELECT count(*) FROM reorg_reconcile('retyped', 'counted', 'price');

-- A number's sign and its scale do not cancel out, and an empty manifest is no clean bill.
CREATE TABLE scaled AS SELECT h AS height, h * 1e8 AS amount FROM generate_series(1, 100) h;
CREATE TABLE scaled_sent AS SELECT * FROM reorg_manifest('scaled');
UPDATE scaled SET amount = -height;
SELECT count(*) FROM reorg_reconcile('scaled', 'scaled_sent');
TRUNCATE scaled_sent;
SELECT count(*) FROM reorg_reconcile('scaled', 'scaled_sent');

CREATE VIEW no_count AS SELECT height FROM sent;
CREATE VIEW no_height AS SELECT count FROM sent;
SELECT error_of('SELECT ' || call) FROM (VALUES
    ($$reorg_reconcile('copy', 'no_count')$$), ($$reorg_reconcile('copy', 'no_height')$$),
    ($$reorg_manifest('copy', 'total')$$), ($$reorg_audit('old_rows', 9, 3)$$)) calls (call);
