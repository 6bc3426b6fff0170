"""What an honest loader or recipe must never cause."""


def false_alarms(db):
    """Signs that a write was taken for a loss, or was not seen."""
    return db("""
        SELECT tbl::text, reason FROM reorg_missing() WHERE reason IN ('lost', 'thinned', 'moved')
        UNION ALL
        SELECT subject, problem FROM reorg_health() WHERE state = 'broken' OR problem = 'rows_lost'
        UNION ALL
        SELECT cut, cause FROM reorg_setbacks WHERE NOT fell""")
