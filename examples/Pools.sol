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

/// Only what describes a token.
contract Asset {
    string public symbol;
    uint8 public decimals;

    constructor(uint256 seed) {
        symbol = string(abi.encodePacked("T", uint8(65 + seed % 26)));
        decimals = uint8(seed % 19);
    }
}

contract Factory {
    event PoolCreated(address pool, address token);

    function create(uint256 amount) external {
        emit PoolCreated(address(new Pool(amount)), address(new Asset(amount)));
    }
}
