"""A restricted monerod, for what regtest cannot do: be busy, or mine long and hard."""

from support.mock_node import MockNode, Reply, error

MAX_SPAN = 1000


class MockMonero(MockNode):
    protocol = "monero"
    prefix = ""
    difficulty = 1

    def receive(self, request):
        self.requests.append(request)
        if request.path != "/json_rpc":
            return Reply(b"", 404)
        if isinstance(request.body, list):
            return Reply(error({"id": 0}, -32700))
        self.polls += request.body["method"] in ("get_info", "get_last_block_header")
        return Reply(self.answer(request.body))

    def honest_answer(self, call):
        """As monerod does, it ignores positional parameters."""
        params = call.get("params")
        try:
            result = getattr(self, call["method"])(**params if isinstance(params, dict) else {})
        except LookupError as missing:
            return error(call, missing.args[0])
        return {"jsonrpc": "2.0", "id": call["id"], "result": {"status": "OK"} | result}

    def header(self, block):
        return {"height": block.height, "hash": block.hash, "prev_hash": block.parent,
                "timestamp": 1_700_000_000 + 120 * block.height, "orphan_status": False,
                "difficulty": self.difficulty % 2**64, "difficulty_top64": self.difficulty >> 64,
                "wide_difficulty": hex(self.difficulty)}

    def get_info(self):
        return {"nettype": "mainnet", "height": self.height() + 1,
                "top_block_hash": self.blocks[-1].hash,
                "synchronized": not self.syncing, "busy_syncing": self.syncing}

    def get_last_block_header(self, fill_pow_hash=False):
        if self.syncing:
            return {"status": "BUSY", "block_header": {
                "height": 0, "hash": "", "prev_hash": "", "timestamp": 0, "orphan_status": False,
                "difficulty": 0, "difficulty_top64": 0, "wide_difficulty": ""}}
        return {"block_header": self.header(self.blocks[-1])}

    def get_block_header_by_height(self, height=0, fill_pow_hash=False):
        if not (block := self.at(height)):
            raise LookupError(-2)
        return {"block_header": self.header(block)}

    def get_block_header_by_hash(self, hash, fill_pow_hash=False):
        if not (block := self.find(hash)):
            raise LookupError(-5)
        return {"block_header": self.header(block)}

    def get_block_headers_range(self, start_height=0, end_height=0, fill_pow_hash=False):
        blocks = self.blocks
        if not start_height <= end_height < len(blocks):
            raise LookupError(-2)
        if end_height - start_height > MAX_SPAN:
            raise LookupError(-19)
        return {"headers": list(map(self.header, blocks[start_height:end_height + 1]))}
