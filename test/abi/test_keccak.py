"""Keccak-256 against published vectors, and against viem around the block size."""

import random

from abi.samples import ask_viem

BLOCK = 136

# The Keccak team's ShortMsgKAT_256, vectors that libraries share, and ERC-20's topic.
VECTORS = {
    b"": "c5d2460186f7233c927e7db2dcc703c0e500b653ca82273b7bfad8045d85a470",
    b"\xcc": "eead6dbfc7340a56caedc044696a168870549a6a7f6f56961e84a54bd9970b8a",
    b"\x41\xfb": "a8eaceda4d47b3281a795ad9e1ea2122b407baf9aabcb9e18b5717b7873537d2",
    b"abc": "4e03657aea45a94fc7d47ba826c8d667c0d1e6e33a64a036ec44f58fa12d6c45",
    b"\xa3" * 200: "3a57666b048777f2c953dc4456f45a2588e1cb6f2da760122d530ac2ce607d4a",
    b"a" * 1000000: "fadae6b49f129bbb812be8407b7b2894f34aecf6dbd1f9b0f0c7e9853098fc96",
    b"Transfer(address,address,uint256)":
        "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef",
}


def test_published_vectors(abi):
    for message, digest in VECTORS.items():
        assert abi.db.value("SELECT keccak(%s)", message) == "0x" + digest, message[:40]


def test_every_length_of_three_blocks(abi):
    chance = random.Random(1)
    messages = [chance.randbytes(length) for length in range(3 * BLOCK + 2)]
    assert (abi.db.column("SELECT keccak(m) FROM unnest(%s::bytea[]) m", messages)
            == ask_viem(hashes=["0x" + message.hex() for message in messages])["hashes"])
