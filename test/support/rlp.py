"""Ethereum's RLP of a number, bytes, or a list of those."""


def rlp(item):
    if isinstance(item, int):
        item = item.to_bytes((item.bit_length() + 7) // 8, "big")
    is_list = isinstance(item, list)
    body = b"".join(map(rlp, item)) if is_list else item
    if not is_list and len(body) == 1 and body[0] < 0x80:
        return body
    kind = 0xc0 if is_list else 0x80
    if len(body) <= 55:
        return bytes([kind + len(body)]) + body
    length = len(body).to_bytes((len(body).bit_length() + 7) // 8, "big")
    return bytes([kind + 55 + len(length)]) + length + body
