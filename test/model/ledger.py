"""Two state tables, and what a clean replay puts in them."""

from collections import Counter


class Ledger:
    """Balances, with no row for zero, and each sender's last transfer, keyed by its number."""

    names = ("balances", "last_sent")

    def __init__(self, sql, loader):
        self.sql, self.loader = sql, loader
        sql("CREATE TABLE balances (account text PRIMARY KEY, amount int NOT NULL)")
        sql("CREATE TABLE last_sent (tx int PRIMARY KEY, account text UNIQUE)")
        sql("INSERT INTO balances VALUES ('a', 2)")
        for table in self.names:
            sql("SELECT reorg_guard_state_table(%s, 'c', %s, allow => '{unreleased_rows}')",
                table, loader.name)
        loader.tables.append(self)

    def write(self, blocks):
        for transfer in (transfer for block in blocks for transfer in block.transfers):
            self.sql.insert(
                "balances AS b",
                [(transfer.sender, -transfer.amount), (transfer.receiver, transfer.amount)],
                "ON CONFLICT (account) DO UPDATE SET amount = b.amount + excluded.amount;"
                " DELETE FROM balances WHERE amount = 0")
            self.sql.insert("last_sent", [(transfer.tx, transfer.sender)],
                            "ON CONFLICT (account) DO UPDATE SET tx = excluded.tx")

    def read(self, suffix=""):
        return [sorted(map(tuple, self.sql.db(f"SELECT * FROM {table}{suffix}")))
                for table in self.names]

    @staticmethod
    def rows_of(blocks):
        balances, last_sent = Counter(a=2), {}
        for transfer in (transfer for block in blocks for transfer in block.transfers):
            balances[transfer.sender] -= transfer.amount
            balances[transfer.receiver] += transfer.amount
            last_sent[transfer.sender] = transfer.tx
        return [sorted(item for item in balances.items() if item[1]),
                sorted((tx, account) for account, tx in last_sent.items())]
