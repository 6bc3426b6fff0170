// SPDX-License-Identifier: PostgreSQL
pragma solidity ^0.8.30;

interface Pool {
    function deposit(uint256 amount) external;
    function swap(uint256 amountIn) external;
}

/// Fills a block with the events of examples/Pools.sol in one transaction, which is quick to mine.
contract Trader {
    function trade(uint256 amount, Pool[] calldata pools) external {
        for (uint256 i = 0; i < pools.length; i++) {
            if (i % 3 == 0) pools[i].swap(amount + i);
            else pools[i].deposit(amount + i);
        }
    }
}
