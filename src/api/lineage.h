/*
 * lineage.h
 *	  What the SQL functions that take headers share.
 */
#ifndef REORG_API_LINEAGE_H
#define REORG_API_LINEAGE_H

#include "lineage/decision.h"

extern Header *given_header(int64 height, BlockHash hash, BlockHash parent,
							NullableDatum work, NullableDatum time);
extern void check_expected_head(const Chain *chain, BlockHash expected);
extern Decision *record_given(Chain *chain, Header *header);
extern StoreRow outcome_columns(const Decision *decision);

#endif
