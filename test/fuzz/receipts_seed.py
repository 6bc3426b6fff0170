"""Prints a header and receipts with every field that the fuzzer should find out about."""

import json

WORD, ADDRESS, BLOOM = "0x" + "ab" * 32, "0x" + "cd" * 20, "0x" + "01" * 256
WORDS = """hash parentHash sha3Uncles stateRoot transactionsRoot receiptsRoot mixHash
           withdrawalsRoot requestsHash""".split()
NUMBERS = "difficulty number gasLimit gasUsed timestamp baseFeePerGas".split()
FEES = "gas gasPrice maxFeePerGas maxPriorityFeePerGas maxFeePerBlobGas value".split()

signature = {"chainId": "0x1", "address": ADDRESS, "nonce": "0x0", "v": "0x1", "r": WORD, "s": WORD}
signed = signature | dict.fromkeys(FEES, "0x80") | {
    "hash": WORD, "from": ADDRESS, "to": ADDRESS, "input": "0x00",
    "accessList": [{"address": ADDRESS, "storageKeys": [WORD]}]}
header = dict.fromkeys(WORDS, WORD) | dict.fromkeys(NUMBERS, "0x1" + "0" * 17) | {
    "miner": ADDRESS, "logsBloom": BLOOM, "extraData": "0x01", "nonce": "0x" + "00" * 8,
    "withdrawals": [{"index": "0x5f5e100", "validatorIndex": "0x70000", "address": ADDRESS,
                     "amount": "0x989680"}] * 2,
    "transactions": [signed | {"type": "0x0", "to": None},
                     signed | {"type": "0x3", "blobVersionedHashes": [WORD]},
                     signed | {"type": "0x4", "authorizationList": [signature]},
                     signed | {"type": "0x7e", "sourceHash": WORD, "isSystemTx": True}]}
receipt = {"transactionHash": WORD, "type": "0x2", "status": "0x1", "cumulativeGasUsed": "0x0",
           "logs": [{"address": ADDRESS, "topics": [WORD], "data": "0x7f"}]}
print(json.dumps({"header": header, "receipts": [
    receipt | {"root": WORD, "logsBloom": BLOOM},
    receipt | {"type": "0x7e", "depositNonce": 1, "depositReceiptVersion": "0x1"},
    receipt | {"cumulativeGasUsed": 21000, "logs": []}]}))
