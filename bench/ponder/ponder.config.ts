// Ponder on the benchmark's Anvil. peers.py sets these variables, and DATABASE_URL.

import { createConfig } from "ponder";
import { erc20Abi, getAddress } from "viem";

function setting(name: string): string {
  const value = process.env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}

// Ponder starts at 20 requests a second for each endpoint. A local node needs no such care, so it
// is listed many times.
const endpoints = Array<string>(Number(setting("ENDPOINTS"))).fill(setting("NODE_URL"));

export default createConfig({
  database: { kind: "postgres" },
  chains: {
    // Its manual advises disableCache for Anvil.
    anvil: { id: 31337, rpc: endpoints, pollingInterval: 100, disableCache: true },
  },
  contracts: {
    Token: { chain: "anvil", abi: erc20Abi, address: getAddress(setting("TOKEN")), startBlock: 1 },
  },
});
