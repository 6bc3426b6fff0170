"""A slow, plain decoder, which says what damaged logs must come to. It has no budget."""

from abi.samples import array_parts, as_object, byte_count, is_hashed, number_parts, scaled


class Undecodable(Exception):
    pass


def require(condition):
    if not condition:
        raise Undecodable


def is_dynamic(field):
    if array := array_parts(field):
        return array[1] is None or is_dynamic(array[0])
    return field["type"] in ("bytes", "string") or any(map(is_dynamic, field.get("components", [])))


def head_size(field):
    if is_dynamic(field):
        return 32
    if array := array_parts(field):
        return array[1] * head_size(array[0])
    return sum(map(head_size, field["components"])) if "components" in field else 32


class Log:
    def __init__(self, data):
        self.data = data
        self.bytes_read = 0
        self.has_flaw = False

    def unless_flawed(self, value, is_sound):
        self.has_flaw |= not is_sound
        return value if is_sound else None

    def take(self, at, length):
        require(at + length <= len(self.data))
        self.bytes_read += length
        return self.data[at:at + length]

    def integer(self, at, signed=False):
        return int.from_bytes(self.take(at, 32), "big", signed=signed)

    def member(self, field, start, heads, head):
        if not is_dynamic(field):
            return self.value(field, start + head)
        offset = self.integer(start + head)
        require(offset >= heads)
        return self.value(field, start + offset)

    def members(self, fields, start):
        """The arguments of member(), for each of these."""
        sizes = [head_size(field) for field in fields]
        heads, head = sum(sizes), 0
        for field, size in zip(fields, sizes):
            yield field, start, heads, head
            head += size

    def value(self, field, at):
        type = field["type"]
        if array := array_parts(field):
            element, count = array
            if count is None:
                count, at = self.integer(at), at + 32
            require(count <= len(self.data) // 32)
            return [self.member(*each) for each in self.members([element] * count, at)]
        if type == "tuple":
            fields = field["components"]
            return as_object(fields, [self.member(*each) for each in self.members(fields, at)])
        if number := number_parts(type):
            signed, bits, places = number
            integer = self.integer(at, signed)
            return self.unless_flawed(scaled(integer, places),
                                      0 <= integer + signed * 2**(bits - 1) < 2**bits)
        if type == "bool":
            return self.unless_flawed((integer := self.integer(at)) == 1, integer < 2)
        if type == "address":
            self.has_flaw |= (integer := self.integer(at)) >= 2**160
            return f"0x{integer % 2**160:040x}"
        if type == "bytes":
            return "0x" + self.take(at + 32, self.integer(at)).hex()
        if type == "string":
            content = self.take(at + 32, self.integer(at))
            text = content.decode(errors="replace")
            return self.unless_flawed(text, text.encode() == content and "\0" not in text)
        word = self.take(at, 32)
        size = byte_count(type)
        return self.unless_flawed("0x" + word[:size].hex(), not any(word[size:]))


def decode(inputs, topics, data):
    """The columns, whether all are sound, and how many bytes of the data were read for them."""
    log, indexed, columns = Log(data), Log(topics), []
    places = log.members([field for field in inputs if not field.get("indexed")], 0)
    topic_places = iter(range(0, len(topics), 32))
    for field in inputs:
        try:
            if field.get("indexed"):
                as_type = {"type": "bytes32"} if is_hashed(field) else field
                columns.append(indexed.value(as_type, next(topic_places)))
            else:
                columns.append(log.member(*next(places)))
        except Undecodable:
            columns.append(None)
    return columns, not (None in columns or log.has_flaw or indexed.has_flaw), log.bytes_read
