# As token.yaml, for examples/Pools.sol.
name: factory
schema: factory.graphql
handlers: factory
address_format: lowercase
field_selection:
  transaction_fields: [hash, transactionIndex]
chains:
  - id: 31337
    rpc: {url: "${NODE_URL}", for: sync, polling_interval: 100}
    start_block: 1
    contracts:
      - name: Factory
        address: "${FACTORY}"
        events:
          - event: PoolCreated(address pool, address token)
      - name: Pool
        events:
          - event: Deposit(address indexed sender, uint256 amount)
          - event: Swap(address indexed sender, uint256 amountIn, uint256 amountOut)
          - event: Sync(uint256 reserve)
