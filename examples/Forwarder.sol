// SPDX-License-Identifier: PostgreSQL
pragma solidity ^0.8.30;

/// Pays through a contract, as a smart wallet does, for the example of deposits.
contract Forwarder {
    /// The payee gets the value in two calls. An earlier one is made, and then undone.
    function forward(address payable payee) external payable {
        try this.payAndFail{value: msg.value}(payee) {} catch {}
        payee.transfer(msg.value / 2);
        payee.transfer(msg.value - msg.value / 2);
    }

    function payAndFail(address payable payee) external payable {
        payee.transfer(msg.value);
        revert();
    }
}
