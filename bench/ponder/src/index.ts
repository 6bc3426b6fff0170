// Stores each transfer, and keeps balances too if BALANCES is set.

import { type Context, ponder } from "ponder:registry";
import { balances, transfers } from "ponder:schema";
import { type Address, zeroAddress } from "viem";

const keepsBalances = Boolean(process.env.BALANCES);

async function credit(db: Context["db"], holder: Address, change: bigint): Promise<void> {
  if (holder === zeroAddress) return;
  await db
    .insert(balances)
    .values({ holder, balance: change })
    .onConflictDoUpdate((row) => ({ balance: row.balance + change }));
}

ponder.on("Token:Transfer", async ({ event, context }) => {
  const { from, to, value } = event.args;
  await context.db.insert(transfers).values({
    blockNumber: event.block.number,
    transactionIndex: event.transaction.transactionIndex,
    logIndex: event.log.logIndex,
    blockHash: event.block.hash,
    transactionHash: event.transaction.hash,
    address: event.log.address,
    blockTime: new Date(Number(event.block.timestamp) * 1000),
    from,
    to,
    value,
  });
  if (keepsBalances) {
    await credit(context.db, from, -value);
    await credit(context.db, to, value);
  }
});
