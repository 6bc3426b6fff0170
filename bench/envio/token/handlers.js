// Stores each transfer, and keeps balances too if BALANCES is set.

import { indexer } from "envio";
import { rowOf } from "../row.js";

const keepsBalances = Boolean(process.env.BALANCES);
const nobody = `0x${"0".repeat(40)}`;

async function credit(context, holder, change) {
  if (holder === nobody) return;
  const old = await context.Balances.get(holder);
  context.Balances.set({ id: holder, holder, balance: (old?.balance ?? 0n) + change });
}

indexer.onEvent({ contract: "Token", event: "Transfer" }, async ({ event, context }) => {
  context.Transfers.set(rowOf(event));
  if (keepsBalances) {
    const { from, to, value } = event.params;
    await credit(context, from, -value);
    await credit(context, to, value);
  }
});
