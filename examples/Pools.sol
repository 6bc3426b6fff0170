// SPDX-License-Identifier: PostgreSQL
pragma solidity ^0.8.30;

/// A pool that only counts, for the example of a factory.
contract Pool {
    event Deposit(address indexed sender, uint256 amount);
    event Swap(address indexed sender, uint256 amountIn, uint256 amountOut);
    event Sync(uint256 reserve);

    uint256 public reserve;

    /// These logs come before the one that announces the pool.
    constructor(uint256 amount) {
        deposit(amount);
    }

    function deposit(uint256 amount) public {
        emit Deposit(msg.sender, amount);
        emit Sync(reserve += amount);
    }

    function swap(uint256 amountIn) external {
        uint256 amountOut = reserve / 10;
        emit Swap(msg.sender, amountIn, amountOut);
        emit Sync(reserve = reserve + amountIn - amountOut);
    }
}

contract Factory {
    event PoolCreated(address pool, uint256 number);

    Pool[] public pools;

    function create(uint256 amount) external {
        pools.push(new Pool(amount));
        emit PoolCreated(address(pools[pools.length - 1]), pools.length);
    }
}
