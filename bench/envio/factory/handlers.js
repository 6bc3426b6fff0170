// Stores each pool, and each event of a pool.

import { indexer } from "envio";
import { rowOf } from "../row.js";

function store(contract, name, table) {
  indexer.onEvent({ contract, event: name }, async ({ event, context }) => {
    context[table].set(rowOf(event));
  });
}

indexer.contractRegister(
  { contract: "Factory", event: "PoolCreated" },
  async ({ event, context }) => context.chain.Pool.add(event.params.pool),
);

store("Factory", "PoolCreated", "Pools");
store("Pool", "Deposit", "Pool_deposit");
store("Pool", "Swap", "Pool_swap");
store("Pool", "Sync", "Pool_sync");
