// node-postgres, used so that pgbouncer may give each transaction another server connection:
// no named statement, no SET, no LISTEN, and one client from BEGIN to COMMIT.

import pg from "pg";

const SERIALIZATION_FAILURE = "40001";
const DEADLOCK = "40P01";

// The server is away for now: a lost connection, no room for one, or a shutdown.
const PASSING_CLASSES = ["08", "53", "57"];

// Without a URL, the PG* variables apply.
export const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 1 });

// An error event with no listener would end the process. The next query fails or reconnects.
pool.on("error", () => {});
pool.on("connect", (client) => client.on("error", () => {}));

export async function inTransaction(work: (client: pg.PoolClient) => Promise<void>): Promise<void> {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await work(client);
    await client.query("COMMIT");
    client.release();
  } catch (error) {
    await client.query("ROLLBACK").then(
      () => client.release(),
      (broken: Error) => client.release(broken),
    );
    throw error;
  }
}

/** The transaction met a reorg or another loader, and changed nothing. */
export function isConflict(error: unknown): boolean {
  return (
    error instanceof pg.DatabaseError &&
    (error.code === SERIALIZATION_FAILURE || error.code === DEADLOCK)
  );
}

/** The server refused a statement, and would again: a missing table, say. */
export function isLasting(error: unknown): boolean {
  return (
    error instanceof pg.DatabaseError &&
    !isConflict(error) &&
    !PASSING_CLASSES.some((prefix) => error.code?.startsWith(prefix))
  );
}
