-- State tables, and reading a branch as it was.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never

SELECT reorg_add_chain('ledger', lag => 2), reorg_add_loader('ledger', 'l', 1);
CREATE TABLE balances (account text PRIMARY KEY, amount int NOT NULL);
CREATE TABLE allowances (account text PRIMARY KEY REFERENCES balances ON DELETE CASCADE);
INSERT INTO balances VALUES ('opening', 100);
INSERT INTO allowances VALUES ('opening');
CALL make_table('payments');
SELECT reorg_guard_state_table('allowances', 'ledger', 'l'),
       reorg_guard_state_table('balances', 'ledger', 'l', undo_blocks => 4),
       reorg_guard_table('payments', 'ledger', loader => 'l');

-- Each block pays 1 to "payee".
CREATE PROCEDURE pay(branch text, first int, last int) LANGUAGE sql AS $$
    SELECT reorg_advance('ledger', 'l', first, last, branch || last);
    INSERT INTO payments SELECT h, branch || h, 'pay' FROM generate_series(first, last) h;
    INSERT INTO balances VALUES ('payee', last - first + 1)
        ON CONFLICT (account) DO UPDATE SET amount = balances.amount + excluded.amount;
$$;
CREATE VIEW payee AS
    SELECT (SELECT amount FROM balances WHERE account = 'payee') AS now,
           (SELECT amount FROM balances_final WHERE account = 'payee') AS released,
           reorg_resume('ledger', 'l');

-- A batch that wrote state is undone whole.
SELECT grow('ledger', 'a', 1, 5);
CALL pay('a', 1, 5);
TABLE payee;
SELECT send('ledger', 'b5', 'a4');
TABLE payee;
CALL pay('a', 1, 1);
CALL pay('a', 2, 2);
CALL pay('a', 3, 4);
CALL pay('b', 5, 5);
TABLE payee;

-- One undo after another, the second deeper.
SELECT send('ledger', 'c5', 'a4');
CALL pay('c', 5, 5);
SELECT send('ledger', 'd3', 'a2');
TABLE payee;

-- A cascade is undone with its cause.
BEGIN;
CALL pay('d', 3, 3);
DELETE FROM balances WHERE account = 'opening';
COMMIT;
SELECT count(*) FROM allowances;
SELECT send('ledger', 'e3', 'a2');
SELECT * FROM balances JOIN allowances USING (account);

-- Every branch can still be read.
SELECT hash, (SELECT amount FROM reorg_as_of(NULL::balances, hash) WHERE account = 'payee'),
       rows_of(format('reorg_as_of(NULL::payments, %L)', hash))
FROM unnest('{a2, a4, b5, c5, d3}'::text[]) hash;

-- Refusals.
SELECT grow('ledger', 'e', 4, 20);
DO $$BEGIN FOR h IN 3..20 LOOP CALL pay('e', h, h); END LOOP; END$$;
CALL reorg_maintain();
SELECT send('ledger', 'f10', 'e9');
SELECT reason FROM reorg_status WHERE chain = 'ledger';
SELECT reorg_purge('ledger', 'infinity') > 0;
CREATE TABLE keyless (amount int);
SELECT error_of(statement) FROM (VALUES
    ($$SELECT reorg_accept('ledger')$$),
    ($$UPDATE balances SET amount = 0$$),
    ($$TRUNCATE allowances$$),
    ($$SELECT reorg_guard_state_table('keyless', 'ledger', 'l')$$),
    ($$SELECT reorg_as_of(NULL::balances, 'e10')$$),
    ($$SELECT reorg_as_of(NULL::payments, 'b5')$$),
    ($$SELECT reorg_as_of(NULL::payments, 'f99')$$)) statements (statement);
TABLE payee;
