/*
 * rlp.h
 *	  Write Ethereum's RLP, from bytes or from a node's JSON.
 */
#ifndef REORG_PROOF_RLP_H
#define REORG_PROOF_RLP_H

#include "json/json.h"

#define RLP_STRING 0x80
#define RLP_LIST 0xc0
#define RLP_MOST_PREFIX 9
#define ANY_LENGTH (-1)

/* Once it has failed, for a malformed value or for lack of room, nothing is added. */
typedef struct Rlp
{
	uint8_t *bytes;
	size_t capacity;
	size_t length;
	bool has_failed;
} Rlp;

extern size_t rlp_prefix(uint8_t prefix[RLP_MOST_PREFIX], int kind, size_t length);
extern void rlp_raw(Rlp *rlp, const uint8_t *bytes, size_t length);
extern void rlp_string(Rlp *rlp, const uint8_t *bytes, size_t length);
extern void rlp_number(Rlp *rlp, uint64_t number);
extern void rlp_close_list(Rlp *rlp, size_t start);
extern void rlp_json_bytes(Rlp *rlp, const Json *value, int length);
extern void rlp_json_number(Rlp *rlp, const Json *value);

#endif
