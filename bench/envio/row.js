// An event as reorg_load_events stores it. peers.py finds the newest block by the id.
export function rowOf(event) {
  return {
    id: `${event.block.number}-${event.logIndex}`,
    block_number: event.block.number,
    transaction_index: event.transaction.transactionIndex,
    log_index: event.logIndex,
    block_hash: event.block.hash,
    transaction_hash: event.transaction.hash,
    address: event.srcAddress,
    block_time: new Date(event.block.timestamp * 1000),
    ...event.params,
  };
}
