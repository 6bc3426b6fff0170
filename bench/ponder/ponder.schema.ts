// The columns and the key that reorg_load_events makes, and the balances of examples/events.sql.

import { onchainTable, primaryKey } from "ponder";

export const transfers = onchainTable(
  "transfers",
  (t) => ({
    blockNumber: t.int8({ mode: "bigint" }).notNull(),
    transactionIndex: t.integer().notNull(),
    logIndex: t.integer().notNull(),
    blockHash: t.hex().notNull(),
    transactionHash: t.hex().notNull(),
    address: t.hex().notNull(),
    blockTime: t.timestamp({ withTimezone: true }).notNull(),
    from: t.hex().notNull(),
    to: t.hex().notNull(),
    value: t.bigint().notNull(),
  }),
  (table) => ({
    key: primaryKey({ columns: [table.blockNumber, table.logIndex, table.transactionHash] }),
  }),
);

export const balances = onchainTable("balances", (t) => ({
  holder: t.hex().primaryKey(),
  balance: t.bigint().notNull(),
}));
