# Envio on the benchmark's Anvil, which it polls as often as we do. peers.py sets the variables.
name: token
schema: token.graphql
handlers: token
address_format: lowercase
field_selection:
  transaction_fields: [hash, transactionIndex]
chains:
  - id: 31337
    rpc: {url: "${NODE_URL}", for: sync, polling_interval: 100}
    start_block: 1
    contracts:
      - name: Token
        address: "${TOKEN}"
        events:
          - event: Transfer(address indexed from, address indexed to, uint256 value)
