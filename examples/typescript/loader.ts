// Loads an EVM chain's logs block by block, into the table of ../schema.sql.
// All its state is in PostgreSQL, so it can be killed at any moment.

import { setTimeout as sleep } from "node:timers/promises";
import { BaseError, type Block, createPublicClient, type Hash, http, type Log } from "viem";
import { inTransaction, isConflict, isLasting, pool } from "./database.js";

const CHAIN = "evm";
const LOADER = "loader";
const POLL_MS = Number(process.env.POLL_MS ?? 1000);

// The most headers to ask for and record at once.
const STRIDE = 100n;

type Header = Pick<Block<bigint, false, "latest">, "number" | "hash" | "parentHash" | "timestamp">;

function stop(reason: string): never {
  console.error(reason);
  process.exit(1);
}

// By default viem keeps the head's height for seconds.
const node = createPublicClient({
  transport: http(process.env.RPC_URL || stop("set RPC_URL to the node's JSON-RPC endpoint")),
  cacheTime: 0,
});

function timeOf(header: Header): Date {
  return new Date(Number(header.timestamp) * 1000);
}

function asRow(log: Log<bigint, number, false>) {
  return {
    block_number: log.blockNumber.toString(),
    block_hash: log.blockHash,
    log_index: log.logIndex,
    transaction_hash: log.transactionHash,
    address: log.address,
    topics: log.topics,
    data: log.data,
  };
}

/** The next height to load, and that of the recorded head. node-postgres gives bigint as text. */
async function progress(): Promise<{ next: bigint; tip: bigint | null }> {
  const { rows } = await pool.query<{ next: string; tip: string | null }>(
    "SELECT reorg_resume($1, $2) AS next," +
      " (SELECT tip_height FROM reorg_status WHERE chain = $1) AS tip",
    [CHAIN, LOADER],
  );
  const { next, tip } = rows[0] ?? stop("the database returned no row");
  return { next: BigInt(next), tip: tip === null ? null : BigInt(tip) };
}

/** False, with nothing changed, if the block does not follow what is loaded. */
async function loadBlock(blockNumber: bigint): Promise<boolean> {
  const header = await node.getBlock({ blockNumber });

  // By hash, so that the rows are that block's whatever the node has done since.
  const logs = await node.getLogs({ blockHash: header.hash });
  try {
    await inTransaction(async (client) => {
      await client.query(
        "SELECT reorg_record_and_advance($1, $2, $3, $3, $4, $5, block_time => $6)",
        [CHAIN, LOADER, blockNumber, header.hash, header.parentHash, timeOf(header)],
      );
      await client.query("INSERT INTO logs SELECT * FROM json_populate_recordset(NULL::logs, $1)", [
        JSON.stringify(logs.map(asRow)),
      ]);
    });
    return true;
  } catch (error) {
    if (isConflict(error)) return false;
    throw error;
  }
}

/** Records headers, then each ancestor that reorg_guard asks for. A reorg is handled in here. */
async function record(headers: Header[]): Promise<void> {
  const { rows } = await pool.query<{ outcome: string; need_hash: Hash | null }>(
    "SELECT outcome, need_hash FROM reorg_record_blocks($1, $2, $3, $4, block_times => $5)",
    [
      CHAIN,
      headers.map((header) => header.number),
      headers.map((header) => header.hash),
      headers.map((header) => header.parentHash),
      headers.map(timeOf),
    ],
  );
  const last = rows.at(-1);
  if (last?.outcome === "halted") stop("the chain is halted: see reorg_status");
  if (last?.need_hash) await record([await node.getBlock({ blockHash: last.need_hash })]);
}

/** True if there is more to do at once. */
async function step(): Promise<boolean> {
  const { next, tip } = await progress();
  const head = await node.getBlockNumber();
  if (tip !== null && next <= head && (await loadBlock(next))) return true;

  // Nothing is new, or there was a reorg: record what the node has now. Lineage starts below the
  // first block to load, so that this one too can be replaced.
  const from = tip ?? (next > 0n ? next - 1n : 0n);
  const heights = [from < head ? from : head];
  for (let height = from + 1n; height <= head && height < from + STRIDE; height++) {
    heights.push(height);
  }
  await record(await Promise.all(heights.map((blockNumber) => node.getBlock({ blockNumber }))));
  return tip === null || (await progress()).next < next;
}

for (;;) {
  try {
    if (await step()) continue;
  } catch (error) {
    if (isLasting(error)) throw error;
    // viem's full message has the URL, which may hold a key.
    console.warn(`trying again after: ${error instanceof BaseError ? error.shortMessage : error}`);
  }
  await sleep(POLL_MS);
}
