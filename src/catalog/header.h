/*
 * header.h
 *	  The recorded headers of a chain.
 */
#ifndef REORG_CATALOG_HEADER_H
#define REORG_CATALOG_HEADER_H

#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "base/values.h"
#include "catalog/chain.h"

#define MAX_WAITING_HEADERS 1000000
#define NO_REORG INT64CONST(-1)

typedef enum HeaderStatus
{
	STATUS_UNRECORDED = 0,
	STATUS_CANONICAL = 'c',
	STATUS_SUPERSEDED = 'x',
	STATUS_SIDE = 's',
	STATUS_WAITING = 'w'
} HeaderStatus;

typedef struct Header
{
	ItemPointerData tid;
	HeaderStatus status;
	int64 height;
	BlockHash hash;
	BlockHash parent;
	int64 parent_height; /* NO_HEIGHT until the link has been checked */
	Numeric work;		 /* NULL if not given */
	bool has_time;
	TimestampTz time;
	bool released;
	struct Commitment *commitment; /* not stored with it; NULL unless a node just gave it */
	bool late; /* not stored: its source is known to be behind the tip */
	int64 arrival;
	int64 waiting_count;
	int64 reorg_id;
	int64 peak_tip;
} Header;

extern Header *header_make(int64 height, BlockHash hash, BlockHash parent);
extern Header *header_copy(const Header *header);
extern void header_free(Header *header);
extern Numeric header_work(const Header *header);

extern Header *header_by_key(const Chain *chain, const bytea *key);
extern Header *header_by_tid(const Chain *chain, ItemPointer tid);
extern Header *canonical_tip(const Chain *chain);
extern Header *canonical_at(const Chain *chain, int64 height);
extern Header *canonical_at_or_below(const Chain *chain, int64 height);
extern Header *canonical_at_or_above(const Chain *chain, int64 height);
extern Header *superseded_at_or_above(const Chain *chain, int64 height, int64 reorg_id);
extern Header *newest_waiting(const Chain *chain);
extern bool has_rivals(const Chain *chain, int64 from, int64 to);
extern bool has_rival_child(const Chain *chain, const Header *parent);
extern List *rival_children(const Chain *chain, const Header *parent);
extern int64 tip_height(const Chain *chain);
extern int64 canonical_headers_estimate(void);
extern bool links_join(const Chain *chain, int64 low, int64 high);

/* Step through HEADER_CANONICAL, HEADER_UNLINKED or HEADER_RIVAL between two heights. */
extern void lineage_scan(StoreScan *scan, const Chain *chain, StoreObject index, int64 from,
						 int64 to);
extern Header *lineage_next(StoreScan *scan, ScanDirection direction);

/* The columns of the current header, without copying it. */
extern int64 scanned_height(const StoreScan *scan);
extern int64 scanned_parent_height(const StoreScan *scan);
extern const bytea *scanned_key(const StoreScan *scan);
extern bool scanned_released(const StoreScan *scan);

extern void header_insert(const Chain *chain, Header *header, HeaderStatus status);
extern void headers_append(const Chain *chain, int64 tip, List *headers);
extern void header_fill_parent(Header *header, BlockHash parent);
extern void header_link(Header *header, int64 parent_height);
extern void header_touch(const Chain *chain, Header *header);
extern void header_set_peak(Header *header, int64 peak_tip);
extern void header_promote(StoreWriter *writer, const Chain *chain, Header *header);
extern void header_set_aside(StoreWriter *writer, Header *header);
extern void header_supersede(StoreWriter *writer, Header *header, const bytea *prior_key);

#endif
